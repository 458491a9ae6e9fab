//! Declares a type of its own for each kind of id. All are stored as UUIDs.

use std::fmt;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

macro_rules! id_types {
    ($($(#[$comment:meta])* $name:ident(Uuid);)+) => {$(
        $(#[$comment])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub Uuid);

        impl $name {
            pub fn random() -> Self {
                Self(Uuid::new_v4())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }
    )+};
}

id_types! {
    /// Identifies anything that can be owned and granted on: a database, a connection, a table or a cube.
    ObjectId(Uuid);
    /// Identifies a table, a view or a stream.
    TableId(Uuid);
    CubeId(Uuid);
    SegmentId(Uuid);
    JobId(Uuid);
    /// Identifies the lease under which one engine holds a job.
    LeaseId(Uuid);
    CommitId(Uuid);
    WarehouseId(Uuid);
}
