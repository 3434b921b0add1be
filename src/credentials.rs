//! Where well-known tools keep secrets.

use std::path::{Path, PathBuf};

/// Below the home directory. `.gitconfig` is not here, as it rarely holds a secret.
pub const IN_HOME: &[&str] = &[
    ".ssh/id_rsa",
    ".ssh/id_ed25519",
    ".ssh/id_ecdsa",
    ".ssh/config",
    ".ssh/authorized_keys",
    ".aws/credentials",
    ".aws/config",
    ".gcloud/credentials.db",
    ".gcloud/access_tokens.db",
    ".config/gcloud",
    ".azure/credentials",
    ".azure/msal_token_cache.json",
    ".kube/config",
    ".docker/config.json",
    ".gnupg",
    ".git-credentials",
    ".netrc",
    ".vault-token",
    ".terraform.d/credentials.tfrc.json",
    ".config/gh/hosts.yml",
    ".config/op",
    ".config/doctl/config.yaml",
    ".fly/config.yml",
    ".cloudflared",
    ".npmrc",
    ".pypirc",
    ".gem/credentials",
    ".cargo/credentials.toml",
    ".m2/settings.xml",
    ".gradle/gradle.properties",
    ".ssh",
    ".aws/sso",
    ".cargo/credentials",
    ".config/git/credentials",
    ".pgpass",
    ".password-store",
    ".local/share/keyrings",
    ".mozilla/firefox",
    ".config/google-chrome",
    ".config/chromium",
    ".claude/.credentials.json",
    ".codex/auth.json",
    ".gemini/oauth_creds.json",
];

/// Secrets of the machine, and sockets that control it.
pub const IN_SYSTEM: &[&str] = &[
    "/etc/shadow",
    "/etc/gshadow",
    "/etc/ssl/private",
    "/etc/pki/private",
    "/run/docker.sock",
    "/run/secrets",
];

/// Every well-known place for the user with this `home`, whether or not it exists.
pub fn paths(home: &Path) -> impl Iterator<Item = PathBuf> {
    IN_HOME.iter().map(|path| home.join(path)).chain(IN_SYSTEM.iter().map(PathBuf::from))
}
