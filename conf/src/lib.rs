//! Every setting, declared once in [`keys`], and the layers of values laid over the defaults.

mod home;
pub mod keys;
mod setting;
mod settings;
mod value;

pub use home::Home;
pub use setting::{Declared, Scope, Setting};
pub use settings::{ConfError, Settings, is_foreign, sample_file};
pub use value::{Authentication, DoubleQuotes, Routing, Value};
