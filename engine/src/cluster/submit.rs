//! Submits a job to the scheduler and fetches its result. Ballista's own client would leave the job running when its
//! statement is canceled.

use std::fmt::Display;
use std::time::{Duration, Instant};

use ballista_core::client::BallistaClient;
use ballista_core::serde::protobuf::scheduler_grpc_client::SchedulerGrpcClient;
use ballista_core::serde::protobuf::{
    CancelJobParams, CleanJobDataParams, ExecuteQueryParams, GetJobStatusParams, KeyValuePair,
    PartitionLocation, RemoveSessionParams, execute_query_params, execute_query_result, job_status,
};
use cubegate_base::error::{Result, failure};
use cubegate_base::network::{self, within};
use cubegate_conf::{Settings, keys};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::error::DataFusionError;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_plan::stream::RecordBatchReceiverStreamBuilder;
use futures::StreamExt;
use tonic::transport::Channel;
use uuid::Uuid;

pub const LARGEST_MESSAGE: usize = 256 << 20;
const LOOK_INTERVAL: Duration = Duration::from_millis(25);
/// The most characters that are kept of Ballista's account of a failure.
const LONGEST_CAUSE: usize = 500;

#[derive(Clone)]
pub struct Scheduler {
    address: String,
    timeout: Duration,
    partitions: u16,
}

pub enum Ending {
    Rows(SendableRecordBatchStream),
    Failed(String),
}

/// A job on the scheduler. Dropping this cancels the job, and frees what executors hold of it.
struct Job {
    client: SchedulerGrpcClient<Channel>,
    session_id: String,
    id: String,
    has_ended: bool,
    timeout: Duration,
}

impl Scheduler {
    pub fn of(settings: &Settings) -> Self {
        Self {
            address: settings.get(&keys::SCHEDULER),
            timeout: settings.get(&keys::CLUSTER_TIMEOUT).0,
            partitions: settings.get(&keys::CLUSTER_PARTITIONS).get(),
        }
    }

    fn unreachable(&self, cause: impl Display) -> DataFusionError {
        failure!(Storage, "cannot compute on the cluster at {}: {cause}", self.address)
    }

    pub async fn run(&self, plan: Vec<u8>, schema: SchemaRef) -> Result<Ending> {
        let own = self.clone();
        let work = async move {
            let mut job = own.submit(plan).await.map_err(|cause| own.unreachable(cause))?;
            Ok(match job.outcome().await.map_err(|cause| own.unreachable(cause))? {
                Ok(results) => Ending::Rows(job.fetch(results, schema)),
                Err(cause) => Ending::Failed(cause.chars().take(LONGEST_CAUSE).collect()),
            })
        };
        let joined = network::spawn(work).await;
        joined.map_err(|cause| DataFusionError::ExecutionJoin(cause.into()))?
    }

    async fn submit(&self, plan: Vec<u8>) -> Result<Job, String> {
        let client =
            within(self.timeout, SchedulerGrpcClient::connect(format!("http://{}", self.address))).await;
        let mut client = client
            .map_err(|cause| format!("the scheduler cannot be reached ({cause})"))?
            .max_encoding_message_size(LARGEST_MESSAGE)
            .max_decoding_message_size(LARGEST_MESSAGE);
        let session_id = Uuid::new_v4().to_string();
        let key = "datafusion.execution.target_partitions".to_owned();
        let mut request = tonic::Request::new(ExecuteQueryParams {
            query: Some(execute_query_params::Query::PhysicalPlan(plan)),
            settings: vec![KeyValuePair { key, value: Some(self.partitions.to_string()) }],
            operation_id: session_id.clone(),
            session_id: session_id.clone(),
        });
        ballista_core::version::insert_version_header(request.metadata_mut());
        match within(self.timeout, client.execute_query(request)).await?.into_inner().result {
            Some(execute_query_result::Result::Success(accepted)) => {
                Ok(Job { client, session_id, id: accepted.job_id, has_ended: false, timeout: self.timeout })
            }
            refusal => Err(format!("the scheduler refuses the plan: {refusal:?}")),
        }
    }
}

impl Job {
    /// Waits for the job to end. The outer error is the scheduler's, and the inner one the job's.
    async fn outcome(&mut self) -> Result<Result<Vec<PartitionLocation>, String>, String> {
        let mut last_known = Instant::now();
        loop {
            let request = self.client.get_job_status(GetJobStatusParams { job_id: self.id.clone() });
            let status = within(self.timeout, request).await?.into_inner().status.and_then(|it| it.status);
            let outcome = match status {
                Some(job_status::Status::Successful(job)) => Some(Ok(job.partition_location)),
                Some(job_status::Status::Failed(job)) => Some(Err(job.error)),
                None if last_known.elapsed() > self.timeout => {
                    return Err("the scheduler has lost the job".to_owned());
                }
                None => None,
                Some(_) => {
                    last_known = Instant::now();
                    None
                }
            };
            if let Some(outcome) = outcome {
                self.has_ended = true;
                return Ok(outcome);
            }
            tokio::time::sleep(LOOK_INTERVAL).await;
        }
    }

    fn fetch(self, results: Vec<PartitionLocation>, schema: SchemaRef) -> SendableRecordBatchStream {
        let mut builder = RecordBatchReceiverStreamBuilder::new(schema, 2);
        let rows = builder.tx();
        builder.spawn(async move {
            let job = self;
            for result in results {
                let layout = result.layout();
                let executor = result.executor_meta.unwrap_or_default();
                // The error is a conflict, so that a build starts its step again.
                let lost = |cause| {
                    failure!(
                        Conflict,
                        "a result was lost with the executor at {}:{}: {cause}",
                        executor.host,
                        executor.port
                    )
                };
                let open = async {
                    let client = BallistaClient::try_new(
                        &executor.host,
                        executor.port as u16,
                        LARGEST_MESSAGE,
                        false,
                        None,
                        1,
                        0,
                        0,
                        0,
                    );
                    let part = result.partition_id.unwrap_or_default().into();
                    client.await?.fetch_partition(&executor.id, &part, result.file_id, layout, true).await
                };
                let mut batches = within(job.timeout, open).await.map_err(lost)?;
                while let Some(batch) =
                    within(job.timeout, async { batches.next().await.transpose() }).await.map_err(lost)?
                {
                    if rows.send(Ok(batch)).await.is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
        builder.build()
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let (mut client, job_id, session_id) =
            (self.client.clone(), self.id.clone(), self.session_id.clone());
        let has_ended = self.has_ended;
        let free = async move {
            if !has_ended {
                client.cancel_job(CancelJobParams { job_id: job_id.clone() }).await?;
            }
            client.clean_job_data(CleanJobDataParams { job_id, remove_stage_ids: Vec::new() }).await?;
            client.remove_session(RemoveSessionParams { session_id }).await
        };
        network::runtime().spawn(within(self.timeout, free));
    }
}
