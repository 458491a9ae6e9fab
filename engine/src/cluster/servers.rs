//! Runs Ballista's scheduler and executor, set up with our functions and stores.

use std::fs::File;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ballista_core::config::TaskSchedulingPolicy;
use ballista_executor::execution_engine::DefaultExecutionEngine;
use ballista_executor::executor_process::{ExecutorProcessConfig, start_executor_process};
use ballista_scheduler::cluster::BallistaCluster;
use ballista_scheduler::config::SchedulerConfig;
use ballista_scheduler::scheduler_process::{create_scheduler, start_grpc_service_with_listener};
use cubegate_conf::{Home, Settings, keys};
use cubegate_protocol::{Error, ErrorKind, Result};
use cubegate_storage::store::ObjectStores;
use datafusion::execution::SessionStateBuilder;
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion_proto::protobuf::{LogicalPlanNode, PhysicalPlanNode};
use tokio::net::{TcpListener, TcpStream};

use super::checkpoints::CheckpointedTasks;
use super::codec::Codec;
use super::submit::LARGEST_MESSAGE;

/// The shortest timeout for an executor, in seconds. Executors send a heartbeat once a second.
const SHORTEST_TIMEOUT: u64 = 6;
/// How long executors keep the results that no engine has freed.
const RESULT_SECONDS: u64 = 86_400;
const CLEANUP_SECONDS: u64 = 3600;

fn failed(cause: impl std::fmt::Display) -> Error {
    ErrorKind::Unavailable.error(cause.to_string())
}

fn runtime() -> RuntimeEnvBuilder {
    RuntimeEnvBuilder::new().with_object_store_registry(Arc::new(ObjectStores))
}

/// Runs the scheduler until the future is dropped. Executors report to it under the name `host`.
pub async fn serve_scheduler(
    listener: TcpListener,
    host: &str,
    settings: &Settings,
    on_ready: impl FnOnce(),
) -> Result<()> {
    let timeout = settings.get(&keys::CLUSTER_TIMEOUT).0.as_secs().max(SHORTEST_TIMEOUT);
    let session = |config| {
        let builder = SessionStateBuilder::new_with_default_features().with_config(config);
        Ok(builder.with_runtime_env(runtime().build_arc()?).build())
    };
    let config = Arc::new(SchedulerConfig {
        external_host: host.to_owned(),
        bind_port: listener.local_addr().map_err(failed)?.port(),
        // Executors that ask for their work cannot be told to stop it.
        scheduling_policy: TaskSchedulingPolicy::PushStaged,
        executor_timeout_seconds: timeout,
        no_executors_grace_period_seconds: timeout,
        expire_dead_executor_interval_seconds: 1,
        finished_job_data_clean_up_interval_seconds: RESULT_SECONDS,
        grpc_server_max_decoding_message_size: LARGEST_MESSAGE as u32,
        grpc_server_max_encoding_message_size: LARGEST_MESSAGE as u32,
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_session_builder: Some(Arc::new(session)),
        ..SchedulerConfig::default()
    });
    let cluster = BallistaCluster::new_from_config(&config).await.map_err(failed)?;
    let scheduler =
        create_scheduler::<LogicalPlanNode, PhysicalPlanNode>(cluster, config).await.map_err(failed)?;
    on_ready();
    start_grpc_service_with_listener(listener, scheduler).await.map_err(failed)
}

/// Waits for the scheduler, and then runs until SIGTERM or SIGINT. Others reach `address` under the name `host`.
pub async fn serve_executor(
    address: SocketAddr,
    host: &str,
    home: &Home,
    settings: &Settings,
    on_ready: impl FnOnce(),
) -> Result<()> {
    let scheduler = settings.get(&keys::SCHEDULER);
    let parts =
        scheduler.rsplit_once(':').and_then(|(host, port)| Some((host.to_owned(), port.parse().ok()?)));
    let (scheduler_host, scheduler_port) =
        parts.ok_or_else(|| ErrorKind::Invalid.error("an executor needs cluster.scheduler, as host:port"))?;
    std::fs::create_dir_all(home.scratch()).map_err(failed)?;
    let folder = tempfile::tempdir_in(home.scratch()).map_err(failed)?;
    // Gateways remove the folders that nobody holds.
    let _lock = File::open(folder.path()).and_then(|lock| lock.lock().map(|()| lock)).map_err(failed)?;
    let free_port = std::net::TcpListener::bind((address.ip(), 0)).and_then(|it| it.local_addr());
    let spills = folder.path().to_owned();
    let config = ExecutorProcessConfig {
        bind_host: address.to_string().rsplit_once(':').unwrap_or_default().0.to_owned(),
        external_host: Some(host.to_owned()),
        port: address.port(),
        scheduler_host,
        scheduler_port,
        scheduler_connect_timeout_seconds: u16::MAX,
        task_scheduling_policy: TaskSchedulingPolicy::PushStaged,
        grpc_port: free_port.map_err(failed)?.port(),
        executor_heartbeat_interval_seconds: 1,
        vcores: settings.get(&keys::ENGINE_THREADS).into(),
        memory_pool_size: Some(settings.get(&keys::ENGINE_MEMORY).as_u64()),
        work_dir: Some(folder.path().join("shuffle").display().to_string()),
        job_data_ttl_seconds: RESULT_SECONDS,
        job_data_clean_up_interval_seconds: CLEANUP_SECONDS,
        grpc_max_decoding_message_size: LARGEST_MESSAGE as u32,
        grpc_max_encoding_message_size: LARGEST_MESSAGE as u32,
        override_physical_codec: Some(Arc::new(Codec::default())),
        override_execution_engine: Some(Arc::new(CheckpointedTasks(DefaultExecutionEngine::new()))),
        override_runtime_producer: Some(Arc::new(move |_| {
            runtime().with_temp_file_path(&spills).build_arc()
        })),
        ..ExecutorProcessConfig::default()
    };
    std::fs::create_dir(folder.path().join("shuffle")).map_err(failed)?;
    let announce = async {
        while TcpStream::connect(address).await.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        on_ready();
        std::future::pending().await
    };
    tokio::select! {
        outcome = start_executor_process(Arc::new(config)) => outcome.map_err(failed),
        never = announce => never,
    }
}
