//! What the command finds in place of a browser, where the policy has `network.logins`.

use std::path::Path;

use sandbox_confine::spec::Node;

use super::Lowering;

/// The names under which our program asks for a page to be opened. The first is `$BROWSER`:
/// `xdg-open` scripts that programs bring along pass over their own name there.
pub const BROWSER_NAMES: [&str; 2] = ["sandbox-browser", "xdg-open"];
/// Beside them: where to ask, and the run's token. A file, as programs often drop variables.
pub const BROWSER_CONTACT: &str = ".browser";

impl Lowering<'_> {
    /// What to make in `directory`, which is on the `PATH` and holds our program.
    pub(super) fn lead_to_browser(&mut self, directory: &Path) -> Vec<Node> {
        let Some(contact) = self.host.network.browser.clone() else { return Vec::new() };
        if self.plan.launcher.is_none() {
            return Vec::new();
        }
        self.env.entry("BROWSER".into()).or_insert(directory.join(BROWSER_NAMES[0]).into());
        let link = |name| Node::Link { path: directory.join(name), target: "sandbox".into() };
        let mut nodes = Vec::from(BROWSER_NAMES.map(link));
        nodes.push(Node::File { path: directory.join(BROWSER_CONTACT), contents: contact.into() });
        nodes
    }
}
