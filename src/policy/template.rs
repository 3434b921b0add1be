//! The policy that `sandbox policy init` writes.

/// A commented policy to start from.
pub fn starter() -> String {
    String::from(
        r#"# The sandbox policy of this project, laid on top of the default one.
# After a change, run `sandbox policy trust`. `sandbox policy show` prints the result.

[workspace]
# Patterns in gitignore syntax. /.env is hidden already.
# hide = ["*.pem", "secrets/"]
# protect = ["/Makefile"]

[filesystem]
# read = ["/opt/sdk"]
# write = [{ path = "~/data", optional = true }]

[network]
# With nothing listed there is no network.
# allow = ["api.example.com"]

[env]
# pass = ["EDITOR"]

[limits]
# timeout = "1h"
# memory = "4GiB"
"#,
    )
}
