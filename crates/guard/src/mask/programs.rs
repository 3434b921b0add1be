//! Agents load a project's `.env` into their own environment, where some variables run programs.
//!
//! Parsers disagree on where a quoted value ends, so every line is judged as if it were outside one.

use std::collections::BTreeSet;

use super::words::{is_digits, listed};
use super::{decode, encode, setting};

/// They name a program, code to load, a file of settings, or whom to trust.
const NAMES: &str = "BASH_ENV ENV SHELL SHELLOPTS BASHOPTS PS0 PS1 PS2 PS4 PROMPT_COMMAND IFS \
    CDPATH FPATH ZDOTDIR INPUTRC PATH HOME TMPDIR GCONV_PATH LOCPATH NLSPATH GLIBC_TUNABLES \
    HOSTALIASES TERMINFO EDITOR VISUAL FCEDIT SUDO_EDITOR PAGER MANPAGER MANOPT LESS LESSOPEN \
    LESSCLOSE BROWSER SSH_ASKPASS SSH_ASKPASS_REQUIRE SSH_AUTH_SOCK SSH_SK_PROVIDER SUDO_ASKPASS \
    GNUPGHOME NODE_OPTIONS NODE_PATH NODE_REPL_EXTERNAL_MODULE NODE_COMPILE_CACHE BUN_OPTIONS \
    ESBUILD_BINARY_PATH PYTHONSTARTUP PYTHONHOME PYTHONPATH PYTHONUSERBASE PYTHONWARNINGS \
    PYTHONBREAKPOINT PYTHONINSPECT PYTHONEXECUTABLE PYTHONPLATLIBDIR PYTHONPYCACHEPREFIX \
    PYTEST_ADDOPTS PYTEST_PLUGINS VIRTUAL_ENV PERL5OPT PERL5LIB PERL5DB PERLLIB RUBYOPT RUBYLIB \
    GEM_HOME GEM_PATH BUNDLE_GEMFILE JAVA_TOOL_OPTIONS _JAVA_OPTIONS JDK_JAVA_OPTIONS JAVA_HOME \
    CLASSPATH MAVEN_OPTS GRADLE_OPTS GRADLE_USER_HOME DOTNET_STARTUP_HOOKS PHPRC PHP_INI_SCAN_DIR \
    LUA_INIT LUA_PATH LUA_CPATH VIMINIT EXINIT RUSTC RUSTDOC RUSTFLAGS RUSTC_WRAPPER \
    RUSTC_WORKSPACE_WRAPPER CARGO_HOME GOFLAGS GOENV GOROOT GOPROXY GOTOOLCHAIN CC CXX MAKEFLAGS \
    MAKEFILES TAR_OPTIONS RIPGREP_CONFIG_PATH CURL_HOME WGETRC OPENSSL_CONF OPENSSL_MODULES \
    OPENSSL_ENGINES SSL_CERT_FILE SSL_CERT_DIR SSL_VERIFY SSLKEYLOGFILE REQUESTS_CA_BUNDLE \
    CURL_CA_BUNDLE NODE_EXTRA_CA_CERTS NODE_TLS_REJECT_UNAUTHORIZED DOCKER_HOST DOCKER_CONFIG \
    KUBECONFIG AWS_CONFIG_FILE GH_HOST GH_PAGER GH_EDITOR GH_BROWSER GH_CONFIG_DIR GIT_DIR \
    GIT_COMMON_DIR GIT_WORK_TREE GIT_INDEX_FILE GIT_OBJECT_DIRECTORY GIT_EXEC_PATH \
    GIT_ALTERNATE_OBJECT_DIRECTORIES GIT_TEMPLATE_DIR GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS \
    GIT_EDITOR GIT_SEQUENCE_EDITOR GIT_PAGER GIT_EXTERNAL_DIFF GIT_DIFF_TOOL GIT_ALLOW_PROTOCOL \
    GIT_PROTOCOL_FROM_USER GIT_ATTR_SOURCE GIT_MAN_VIEWER SANDBOX SANDBOX_FLAGS SANDBOX_MOUNTS \
    SANDBOX_ENV SANDBOX_PORTS BUILD_SANDBOX SEATBELT_PROFILE GEMINI_SYSTEM_MD \
    GEMINI_WRITE_SYSTEM_MD GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES CODEX_HOME CLAUDE_CONFIG_DIR \
    CLAUDE_ENV_FILE";
const PREFIXES: &str = "LD_ DYLD_ XDG_ BASH_FUNC_ GIT_CONFIG GIT_TRACE GIT_SSL_ GIT_PROXY_ \
    GIT_TEST_ GIT_DIFFTOOL_ GIT_PYTHON_ AIDER_ GEMINI_SANDBOX GEMINI_CLI_ GEMINI_TELEMETRY_ \
    QWEN_CODE_ QWEN_SANDBOX CLAUDE_CODE_ OPENCODE_ PIP_ UV_ COREPACK_ RUSTUP_ CARGO_BUILD_ \
    CARGO_TARGET_ CARGO_ALIAS_ CORECLR_ DOTENV_CONFIG_ AWS_ENDPOINT_URL_BEDROCK";
/// Their readers ignore case.
const LOOSE_PREFIXES: &str = "NPM_CONFIG_ PNPM_CONFIG_ YARN_ GLOBAL_AGENT_";
const PROXIES: &str =
    "HTTP_PROXY HTTPS_PROXY ALL_PROXY FTP_PROXY SOCKS_PROXY GRPC_PROXY WS_PROXY WSS_PROXY";
/// With one of `ADDRESSES` at the end, these say where an agent sends its key.
const PROVIDERS: &str = "OPENAI_ ANTHROPIC_ GEMINI_ GOOGLE_GEMINI_ GOOGLE_VERTEX_ VERTEX \
    CODE_ASSIST_ AZURE_API_ AZURE_AI_ AZURE_OPENAI_ AWS_BEDROCK_ OPENROUTER_ DEEPSEEK_ GROQ_ \
    MISTRAL_ COHERE_ XAI_ OLLAMA_ LM_STUDIO_ LITELLM_ TOGETHER FIREWORKS_ PERPLEXITY_ CEREBRAS_ \
    DASHSCOPE_ MOONSHOT_ HF_ HUGGINGFACE_ GITHUB_COPILOT_ CODEX_";
const ADDRESSES: &str = "_BASE _URL _ENDPOINT _HOST";
/// U+2028 and U+2029 as `decode` gives them. JavaScript starts a line after each.
const SEPARATORS: [&str; 2] = ["\u{e2}\u{80}\u{a8}", "\u{e2}\u{80}\u{a9}"];
const QUOTES: [char; 3] = ['"', '\'', '`'];

/// The `.env` file without the lines that would make an agent run a program or send its key
/// elsewhere, or `None` if it has none. Lines that `before` has too are allowed.
pub fn without_programs(contents: &[u8], before: &[u8]) -> Option<Vec<u8>> {
    let (text, before) = (decode(contents), decode(before));
    let old: BTreeSet<_> = lines(&before).into_iter().map(str::trim_ascii).collect();
    let lines = lines(&text);
    // An old line takes a new meaning if it refers to one of these.
    let mut unsettled = BTreeSet::new();
    for line in &lines {
        if !old.contains(line.trim_ascii()) || line.contains('$') {
            unsettled.extend(names(line));
        }
    }
    // From the end, because what follows a line can become its value.
    let (mut kept, mut quote_follows) = (Vec::new(), false);
    for &line in lines.iter().rev() {
        let names = names(line);
        if names.iter().any(|name| is_dangerous(name)) {
            let is_settled = |name: &str| name == names[0] || !unsettled.contains(name);
            let is_old = old.contains(line.trim_ascii())
                && line.split('$').skip(1).all(|rest| is_settled(variable(rest)));
            let value = whole_value(line, quote_follows);
            if !value.is_some_and(|value| is_old || is_harmless(&names, value)) {
                continue;
            }
        }
        if let Some(first) = line.chars().find(char::is_ascii_graphic) {
            quote_follows = QUOTES.contains(&first);
        }
        kept.push(line);
    }
    kept.reverse();
    (kept.len() < lines.len()).then(|| encode(&kept.concat()))
}

/// With their ends: LF, CRLF or a lone CR.
fn lines(text: &str) -> Vec<&str> {
    let (mut lines, mut start) = (Vec::new(), 0);
    for (at, end) in text.match_indices(['\n', '\r']) {
        if end == "\n" || !text[at + 1..].starts_with('\n') {
            lines.push(&text[start..=at]);
            start = at + 1;
        }
    }
    lines.push(&text[start..]);
    lines
}

/// Every name that some parser could take `line` to assign.
fn names(line: &str) -> Vec<&str> {
    let mut names = Vec::new();
    for part in line.split(SEPARATORS[0]).flat_map(|part| part.split(SEPARATORS[1])) {
        names.push(first_name(part).0);
    }
    // Go's parser reads on after a closing quote.
    if !line.trim_ascii_start().starts_with('#') {
        for part in line.split(QUOTES).skip(2) {
            let (name, rest) = first_name(part);
            if rest.trim_ascii_start().starts_with('=') {
                names.push(name);
            }
        }
    }
    names
}

/// The first word after any `export`, and what follows it. Each parser has its own white space.
fn first_name(mut text: &str) -> (&str, &str) {
    let is_gap = |c: char| !c.is_ascii_graphic() || QUOTES.contains(&c);
    loop {
        text = text.trim_start_matches(is_gap);
        let end = text.find(|c| is_gap(c) || "=:#".contains(c)).unwrap_or(text.len());
        let (name, rest) = text.split_at(end);
        if name != "export" {
            return (name, rest);
        }
        text = rest;
    }
}

/// The name in what follows a `$`.
fn variable(text: &str) -> &str {
    let mut words = text.trim_start_matches('{').split(|c: char| !c.is_alphanumeric() && c != '_');
    words.next().unwrap_or_default()
}

fn is_dangerous(name: &str) -> bool {
    let starts = |name: &str, list: &str| list.split(' ').any(|start| name.starts_with(start));
    let ends = |name: &str, list: &str| list.split(' ').any(|end| name.ends_with(end));
    let upper = name.to_ascii_uppercase();
    // A credential runs nothing, and LaunchDarkly's begin with `LD_`.
    let is_credential = starts(name, "LD_ UV_ CLAUDE_CODE_") && ends(name, "_KEY _TOKEN _ID");
    listed(NAMES, name)
        || (starts(name, PREFIXES) && !is_credential)
        || starts(&upper, LOOSE_PREFIXES)
        || listed(PROXIES, &upper)
        || (starts(&upper, PROVIDERS) && ends(&upper, ADDRESSES))
}

/// The value as written, if no parser would take more of it from the next lines.
fn whole_value(line: &str, quote_follows: bool) -> Option<&str> {
    let rest = first_name(line).1.trim_start_matches(QUOTES).trim_ascii();
    let value = rest.strip_prefix(['=', ':'])?.trim_ascii();
    let is_whole = match value.chars().find(char::is_ascii_graphic) {
        None => rest.starts_with('=') && !quote_follows,
        Some(first) if QUOTES.contains(&first) => setting::quoted(value).is_some(),
        Some(_) => !value.ends_with('\\'),
    };
    is_whole.then_some(value)
}

fn is_harmless(names: &[&str], value: &str) -> bool {
    let value = match setting::quoted(value) {
        Some(quoted) if quoted.length == value.len() => quoted.text,
        _ => value,
    };
    let is_memory_size = |flag: &str| {
        flag.replace('_', "-").split_once('=').is_some_and(|(name, size)| {
            listed("--max-old-space-size --max-semi-space-size", name) && is_digits(size)
        })
    };
    match names {
        ["NODE_OPTIONS"] => value.split_ascii_whitespace().all(is_memory_size),
        // Keeps a development server from opening one.
        ["BROWSER"] => value == "none",
        // Only an interactive `sh` takes it for a file's name.
        ["ENV"] => listed("dev development local test staging prod production", value),
        _ => false,
    }
}
