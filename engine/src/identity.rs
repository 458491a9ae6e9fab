//! Identifies an engine by its id, and by the share level, owner and subdomain that make its key.

/// An engine's id and key, as `system.engine` shows them.
pub struct Identity {
    pub id: String,
    pub share_level: String,
    pub owner: String,
    pub subdomain: String,
}
