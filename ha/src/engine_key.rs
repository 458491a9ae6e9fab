use crate::Space;

/// Who shares an engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ShareLevel {
    User,
    Server,
}

impl ShareLevel {
    pub fn name(self) -> &'static str {
        match self {
            Self::User => "USER",
            Self::Server => "SERVER",
        }
    }
}

/// Sessions with the same key run in the same engine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct EngineKey {
    pub level: ShareLevel,
    pub owner: String,
    pub subdomain: String,
}

impl EngineKey {
    pub fn new(level: ShareLevel, owner: &str) -> Self {
        Self { level, owner: owner.to_owned(), subdomain: "default".to_owned() }
    }

    pub fn space(&self) -> Space {
        Space::engines().child(self.level.name()).child(&self.owner).child(&self.subdomain)
    }
}
