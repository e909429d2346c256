//! Settings by name.

use super::Config;

impl Config {
    /// Changes one setting.
    pub fn set(&mut self, name: &str, value: &str) -> Result<(), Box<dyn std::error::Error>> {
        match name {
            "port" => self.port = value.parse()?,
            "bind" => self.bind = value.split(' ').map(String::from).collect(),
            "dir" => self.dir = value.into(),
            "requirepass" => self.requirepass = value.into(),
            "io-threads" => self.io_threads = value.parse()?,
            "maxmemory" => self.maxmemory = value.parse()?,
            "appendonly" => self.appendonly = value == "yes",
            "save" if value.is_empty() => self.save.clear(),
            "rollback-on-error" => self.rollback_on_error = value == "yes",
            "busy-reply-threshold" => self.busy_reply_threshold = value.parse()?,
            "script-timeout" => self.script_timeout = value.parse()?,
            "script-maxmemory" => self.script_maxmemory = value.parse()?,
            "scripts" => self.scripts = Some(value.into()),
            _ => return Err("unknown setting".into()),
        }
        Ok(())
    }
}
