//! The log: one JSON object to a line.

use crate::{Host, Level};
use rltbe_limiter::answer::Timestamp;

impl dyn Host + '_ {
    fn event(&self, level: Level, event: &str, fields: &[(&str, &str)]) {
        let time = Timestamp::at_or_before(self.now()).to_string();
        let all = [("event", event), ("time", &time)].into_iter().chain(fields.iter().copied());
        let members =
            all.map(|(name, value)| format!("\"{name}\":{}", serde_json::Value::from(value)));
        self.log(level, &format!("{{{}}}", members.collect::<Vec<_>>().join(",")));
    }

    pub(crate) fn info(&self, event: &str, fields: &[(&str, &str)]) {
        self.event(Level::Info, event, fields);
    }

    pub(crate) fn error(&self, event: &str, message: &str) {
        self.event(Level::Error, event, &[("message", message)]);
    }
}
