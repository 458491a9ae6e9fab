//! Which engine this is.

/// The row of `system.engine`.
pub struct Identity {
    pub id: String,
    pub share_level: String,
    pub owner: String,
    pub subdomain: String,
}
