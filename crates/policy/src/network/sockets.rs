//! Host UNIX sockets whose servers do things for whoever connects.

use std::path::Path;

use sandbox_log::text::plain_path;

/// Parts of such a socket's path, and what listens there.
const WAYS_OUT: [(&[&str], &str); 6] = [
    (
        &["/docker.sock", "/podman.sock", "/containerd.sock", "/crio.sock", "/buildkitd.sock"],
        "a container engine",
    ),
    (&["/libvirt/", "/lxd/", "/incus/", "/snapd.socket"], "a system manager"),
    (&["/bus\0", "/dbus-", "/dbus/", "/systemd/private\0"], "D-Bus or systemd"),
    (&["/.X11-unix/", "/sway-ipc.", "/i3/ipc-socket", "/hypr/"], "a desktop"),
    (&["/tmux-", "/screen/", "/zellij"], "a terminal multiplexer"),
    (&["/nvim", "/emacs", "/vscode-ipc-"], "an editor"),
];

/// What to tell a user who grants the socket at the canonical `path`, if it is a known way out.
pub fn warning(path: &Path) -> Option<String> {
    // A NUL marks the end.
    let text = format!("{}\0", path.to_string_lossy());
    let (_, server) = WAYS_OUT.iter().find(|(parts, _)| parts.iter().any(|p| text.contains(p)))?;
    Some(format!(
        "{} looks like the socket of {server}, through which the command can run programs outside \
         the sandbox; remove it from filesystem.sockets unless you accept that",
        plain_path(path)
    ))
}
