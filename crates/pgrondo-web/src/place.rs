//! What the guards and the frame of a page need of one database's site, or of the site of them all.

use pgrondo::many::Installations;

use super::notice::Notice;
use super::settings::Settings;

pub trait Place: Send + Sync + 'static {
    fn common(&self) -> &Common;

    /// What every link begins with.
    fn base(&self) -> &str;

    /// `None` unless it is about one database, and that has a name.
    fn name(&self) -> Option<&str>;

    /// Where the data is, without any password.
    fn target(&self) -> String;

    /// On the changes to many jobs that are under way, or have just ended.
    fn notes(&self) -> Vec<Notice>;

    fn settings(&self) -> &Settings {
        &self.common().settings
    }
}

/// What all the places of a server share.
pub struct Common {
    pub settings: Settings,
    /// Empty if the one database has no name.
    pub names: Vec<String>,
    pub installations: Installations,
}

impl Common {
    pub fn new(settings: Settings, names: Vec<String>) -> Self {
        Self {
            settings,
            names,
            installations: Installations::default(),
        }
    }

    pub fn base_of(&self, database: &str) -> String {
        format!("{}/db/{database}", self.settings.prefix)
    }
}
