//! Declares how the catalog names and identifies its objects. These types are a stored format.

use std::fmt;

use chrono::{DateTime, Utc};
use cubegate_base::dialect::quote_name;
use serde::{Deserialize, Serialize};

use crate::ids::ObjectId;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Name {
    pub database: String,
    pub name: String,
}

impl fmt::Display for Name {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.database, self.name)
    }
}

impl Name {
    /// Returns the name as SQL, with backticks where a part needs them.
    pub fn sql(&self) -> String {
        format!("{}.{}", quote_name(&self.database), quote_name(&self.name))
    }
}

/// An object's id, owner and time of creation. The id tells it from an earlier or later object of the same name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Origin {
    pub id: ObjectId,
    pub owner: String,
    pub created: DateTime<Utc>,
}
