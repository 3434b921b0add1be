use std::fs::{create_dir, remove_dir, write};

use super::*;

#[test]
fn a_listing_is_kept_only_of_a_settled_directory_on_the_workspaces_device() {
    let top = tempfile::tempdir().unwrap();
    let top = top.path().canonicalize().unwrap();
    write(top.join(".env"), "").unwrap();
    let status = fs::stat(&top).unwrap();
    let is_kept = |device, settled| {
        let mut listings = Listings::parse(Vec::new(), device);
        let found = Lister::new(&mut listings, settled).list(CWD, &top, |_, _| true).unwrap();
        assert_eq!(found.entries, [(b".env".to_vec(), FileKind::File)]);
        listings.get(&status).is_some()
    };
    assert!(is_kept(status.st_dev, status.st_ctime + 1));
    assert!(!is_kept(status.st_dev, status.st_ctime));
    assert!(!is_kept(status.st_dev + 1, status.st_ctime + 1));
}

#[test]
fn the_last_look_covers_every_directory_of_a_large_workspace() {
    let top = tempfile::tempdir().unwrap();
    let top = top.path().canonicalize().unwrap();
    let all = Vec::from_iter((0..WORTH_A_THREAD).map(|number| top.join(format!("{number:04}"))));
    all.iter().try_for_each(create_dir).unwrap();
    let pattern = Sourced { value: "*.lock".into(), origin: Origin::default() };
    let list = PatternList::new(&top, GuardKind::Protect, &[pattern]).unwrap();
    let (mut walk, _) = PatternWalk::run(&top, vec![list], &mut Listings::default()).unwrap();
    walk.began = i64::MAX;
    assert!(walk.changed().is_empty());
    all.iter().try_for_each(remove_dir).unwrap();
    assert_eq!(walk.changed(), all);
}

#[test]
fn a_second_look_renews_one_way_into_a_directory_for_one_run() {
    let directory = Path::new("/a");
    let visit = |through: Option<&str>, inode| Visit {
        inode,
        ..Visit::new([].into(), through.map(PathBuf::from))
    };
    let inodes = |visits: &[Visit]| Vec::from_iter(visits.iter().map(|visit| visit.inode));
    let mut planned = Visits::default();
    planned.record(directory, visit(None, 1));
    planned.record(directory, visit(Some("/link"), 2));
    planned.record("/b".as_ref(), visit(None, 3));
    let planned = planned.into_shared();

    let mut run = planned.clone();
    run.record(directory, visit(None, 4));
    assert_eq!(inodes(run.of(directory)), [2, 4]);
    assert_eq!(Vec::from_iter(run.iter().flat_map(|(_, visits)| inodes(visits))), [3, 2, 4]);
    assert_eq!(inodes(planned.of(directory)), [1, 2]);
}
