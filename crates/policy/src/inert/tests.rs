use super::*;

#[test]
fn only_what_is_listed_is_inert() {
    let (code, claude) = (".vscode/settings.json", ".claude/settings.local.json");
    let (extensions, rule) = (".vscode/extensions.json", ".cursor/rules/a.mdc");
    for (path, contents, expected) in [
        (".mcp.json", "", true),
        (".zed/settings.json", "// none\n{\n}\n", true),
        (".codex/config.toml", "{}\n", true),
        (".claude/hooks/a.sh", "{} // ; run", false),
        (".mcp.json", r#"{"mcpServers": {"a": {"command": "a"}}}"#, false),
        (".idea/.gitignore", "/shelf/\n", true),
        (".vscode/tasks.json", r#"{"editor.tabSize": 2}"#, false),
        (extensions, r#"{"recommendations": ["a.b",]}"#, true),
        (extensions, r#"{"other": []}"#, false),
        (
            code,
            "{ // a: b\n\"editor.tabSize\": 2, /* c */ \"files.exclude\": {\"**/*\": true},}",
            true,
        ),
        (code, r#"{"[go]": {"editor.rulers": [80]}, "workbench.colorTheme": "a\"//:"}"#, true),
        (code, r#"{"[go]": {"go.alternateTools": {}}}"#, false),
        (code, r#"{"workbench.externalBrowser": "a"}"#, false),
        (code, r#"{"editor.defaultFormatter": "a.b"}"#, false),
        (code, r#"{"git.path": "a"}"#, false),
        (code, r#"{"[go]": {"git.path": "a"}, "[g\u006f]": {}}"#, false),
        (code, "{ // \r\"git.path\": \"a\"\n}", false),
        (code, "{ // \u{2028}\"git.path\": \"a\"\n}", false),
        (code, "{} /*/", false),
        (code, "[]", false),
        (claude, r#"{"model": "a", "permissions": {"allow": [], "deny": ["Bash"]}}"#, true),
        (claude, r#"{"permissions": {"allow": ["Bash"]}}"#, false),
        (claude, r#"{"permissions": {"allow": ["Bash"], "allow": []}}"#, false),
        (claude, r#"{"permissions": {"defaultMode": "bypassPermissions"}}"#, false),
        (claude, r#"{"apiKeyHelper": "a"}"#, false),
        (".claude/CLAUDE.md", "# Notes\n\nRun `make`!\n\n---\n", true),
        (".claude/CLAUDE.md", "Now: !`date`", false),
        (".claude/CLAUDE.md", "```!\ndate\n```", false),
        (".gemini/GEMINI.md", "!{date}", false),
        (".claude/skills/a/SKILL.md", "Text", false),
        (rule, "---\r\ndescription: a\r\nglobs:\r\n  - *.rs\r\n---\r\nText", true),
        (rule, "---\nname: a\rhooks: b\n---\n", false),
        (rule, "---\nname: a\n", false),
        (rule, "---js\nrun()\n---\n", false),
    ] {
        let is_inert = is_inert(&Path::new("/w").join(path), contents.as_bytes());
        assert_eq!(is_inert, expected, "{path}: {contents:?}");
    }
    assert!(!is_inert("/w/AGENTS.md".as_ref(), &[b'a'; MAX_BYTES + 1]));
    assert!(!is_inert("/w/AGENTS.md".as_ref(), b"\xff\xfe"));
}
