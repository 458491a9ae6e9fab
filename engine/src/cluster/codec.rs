//! Encodes and decodes our own plan steps and functions in Ballista's messages.

use std::sync::Arc;

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use cubegate_base::error::{Result, bail, failure};
use cubegate_base::passthrough::{PassThroughExec, Role};
use cubegate_optimizer::physical::Opaque;
use cubegate_protocol::VERSION;
use datafusion::execution::TaskContext;
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};

use super::portable::Portable;

/// The encoding of an [`Opaque`] step. No message of Ballista's starts with a zero.
const OPAQUE: &[u8] = b"\0opaque";

#[derive(Debug, Default)]
pub struct Codec(BallistaPhysicalExtensionCodec);

fn encode(name: &str, portable: Option<Portable>, bytes: &mut Vec<u8>) -> Result<()> {
    let Some(portable) = portable else {
        bail!(Unsupported, "the function {name} exists only in this engine")
    };
    serde_json::to_writer(bytes, &(VERSION, portable)).map_err(|cause| failure!(Internal, "{cause}"))
}

fn decode<T>(name: &str, bytes: &[u8], find: fn(&Portable, &str) -> Option<T>) -> Result<T> {
    let known =
        serde_json::from_slice::<(String, Portable)>(bytes).ok().filter(|(version, _)| version == VERSION);
    known.and_then(|(_, portable)| find(&portable, name)).ok_or_else(|| {
        failure!(Unsupported, "the function {name} is of another version of Cubegate than {VERSION}")
    })
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        inputs: &[Arc<dyn ExecutionPlan>],
        task: &TaskContext,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        match (bytes, inputs) {
            (OPAQUE, [input]) => Ok(Opaque::Forgetting.above(input.clone())),
            _ => self.0.try_decode(bytes, inputs, task, converter),
        }
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        converter: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        if !node.is::<PassThroughExec<Opaque>>() {
            let name = node.name().to_owned();
            return self
                .0
                .try_encode(node, bytes, converter)
                .map_err(|_| failure!(Unsupported, "it has a {name}"));
        }
        bytes.extend(OPAQUE);
        Ok(())
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        encode(function.name(), Portable::of_scalar(function), bytes)
    }

    fn try_decode_udf(&self, name: &str, bytes: &[u8]) -> Result<Arc<ScalarUDF>> {
        decode(name, bytes, Portable::scalar)
    }

    fn try_encode_udaf(&self, function: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        encode(function.name(), Portable::of_aggregate(function), bytes)
    }

    fn try_decode_udaf(&self, name: &str, bytes: &[u8]) -> Result<Arc<AggregateUDF>> {
        decode(name, bytes, Portable::aggregate)
    }
}
