//! Archives and copies, which must keep modes, times and links.

use crate::common::lacks;
use crate::pair::Pair;

const TREE: &str = "
    program site/bin/run 'echo run'; put 'site/with space/é.txt' text; put site/private key
    chmod 600 site/private; ln -s bin/run site/link; ln site/bin/run site/twin; mkdir site/empty
    truncate -s 1M site/sparse; find site -exec touch -hd @1600000000 {} +";

/// Lists `copy`, with what a comparison of the trees leaves out.
const LIST: &str = r"find copy -type f -printf '%p %n %T@\n' | sort";

fn copies(script: &str) -> String {
    let listing = Pair::new(TREE).run(&format!("{script}; {LIST}")).same();
    assert!(listing.contains("private 1 1600000000"), "{listing}");
    listing
}

#[test]
fn tar_packs_and_unpacks() {
    let script = "tar --sort=name -cSzf site.tgz site; mkdir copy; tar -xpf site.tgz -C copy";
    assert!(copies(script).contains("twin 2"));
}

#[test]
fn zip_packs_and_unpacks() {
    if lacks(&["zip", "unzip"]) {
        return;
    }
    copies("find site | sort | zip -qXy site.zip -@; unzip -q site.zip -d copy");
}

#[test]
fn rsync_mirrors_and_deletes() {
    if lacks(&["rsync"]) {
        return;
    }
    assert!(!copies("put copy/old old; rsync -aHS --delete site/ copy/").contains("old"));
}

#[test]
fn a_copy_goes_through_the_temporary_directory_and_back() {
    assert!(
        copies(r#"aside=$(mktemp -d); cp -a site "$aside"; mv "$aside/site" copy"#)
            .contains("twin 2")
    );
}

#[test]
fn the_whole_project_is_copied_and_works_as_a_repository() {
    let pair = Pair::new("put .vscode/settings.json {}; put .mcp.json {}; save Settings");
    let script = r#"aside=$(mktemp -d); cp -a . "$aside"; cd "$aside"; git status --short
        git config user.name Other; put new text; save New; git log --format='%H %an'"#;
    assert!(pair.run(script).same().contains("Other"));
}
