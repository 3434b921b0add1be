//! The tool `search`, on ripgrep's libraries.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Mutex;
use std::{io, thread};

use globset::GlobSet;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, sinks};
use sandbox_sys::locked;

use super::Caller;
use super::project::{Project, globs};
use super::read::{character_start, escaped};
use crate::text::plain_path;
use crate::workspace::walk::Found;
use crate::workspace::{EntryType, Error, Result};

const MOST_MATCHES: usize = 2000;
/// The bytes of a line that are shown.
const WIDTH: usize = 500;
/// A file with a longer line is skipped, and counted.
const LONGEST_LINE: usize = 64 << 20;
const LONGEST_PATTERN: usize = 64 << 10;
const MOST_THREADS: usize = 8;
/// The files that a thread takes at a time. Each holds its directory open.
const BATCH: usize = 16;

struct Search<'a> {
    project: Project<'a>,
    /// The globs, and whether they say what to leave out.
    filter: Option<(GlobSet, bool)>,
    has_files: bool,
    taken: usize,
    /// The matching lines of each batch, by its turn.
    found: BTreeMap<usize, Vec<String>>,
    count: usize,
}

pub fn search(caller: &Caller, pattern: &str, path: &str, glob: Option<&str>) -> Result<String> {
    let matcher = matcher(pattern)?;
    let filter = match glob {
        None | Some("") => None,
        Some(glob) => match glob.strip_prefix('!') {
            Some(excluded) => Some((globs(&[excluded])?, true)),
            None => Some((globs(&[glob])?, false)),
        },
    };
    let project = Project::new(caller, "search", path)?;
    let search = Mutex::new(Search {
        project,
        filter,
        has_files: false,
        taken: 0,
        found: BTreeMap::new(),
        count: 0,
    });
    let threads = thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
    thread::scope(|scope| {
        for _ in 1..threads {
            // A thread that cannot start only slows the search. The one error, a cancellation,
            // reaches this thread too.
            let _ = thread::Builder::new().spawn_scoped(scope, || work(&search, matcher.clone()));
        }
        work(&search, matcher.clone())
    })?;

    let search = locked(&search);
    let mut text = String::new();
    for (number, line) in search.found.values().flatten().enumerate() {
        if number == MOST_MATCHES || text.len() + line.len() > caller.limit() {
            return Ok(
                text + "[truncated: there are more matches; narrow the pattern, path or glob]"
            );
        }
        text += line;
    }
    if text.is_empty() {
        if search.filter.is_some() && !search.has_files {
            text += "no file fits the glob; write several as {a,b}, and give a directory as path\n";
        } else {
            text += "no matches\n";
        }
        text += &search.project.ignored_hint();
    }
    Ok(text + &search.project.gaps().unwrap_or_default())
}

fn matcher(pattern: &str) -> Result<RegexMatcher> {
    if pattern.len() > LONGEST_PATTERN {
        return Err(Error::TooLarge {
            reason: format!("a pattern may have {LONGEST_PATTERN} bytes"),
        });
    }
    let mut builder = RegexMatcherBuilder::new();
    // `$` also matches before a CR, but only LF ends a line.
    builder.multi_line(true).crlf(true).line_terminator(Some(b'\n'));
    builder.size_limit(10 << 20).dfa_size_limit(10 << 20).build(pattern).map_err(|error| {
        let error = error.to_string();
        let cause = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        let reason = format!(
            "the pattern is no regular expression for one line: {cause:.300}; \
             put \\ before a character that stands for itself"
        );
        Error::Invalid { reason }
    })
}

fn work(search: &Mutex<Search>, matcher: RegexMatcher) -> Result<()> {
    let mut searcher = SearcherBuilder::new()
        .binary_detection(BinaryDetection::quit(0))
        .heap_limit(Some(LONGEST_LINE))
        .build();
    loop {
        let (turn, files) = locked(search).take()?;
        if files.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for found in files {
            let searched = found.open().and_then(|file| {
                let searched = search_file(&mut searcher, &matcher, &found, &file, &mut lines);
                searched.map_err(|error| Error::from_io(&found.path, error))
            });
            if let Err(error) = searched {
                locked(search).project.skip(error);
            }
        }
        if !lines.is_empty() {
            let mut search = locked(search);
            search.count += lines.len();
            search.found.insert(turn, lines);
        }
    }
}

impl Search<'_> {
    /// The next batch and its turn. A batch once taken is always finished, so the results have no gaps.
    fn take(&mut self) -> Result<(usize, Vec<Found>)> {
        let mut files = Vec::new();
        while files.len() < BATCH
            && self.count <= MOST_MATCHES
            && let Some(found) = self.project.next_file()?
        {
            if self.passes_filter(&found) && (found.kind == EntryType::File || found.depth == 0) {
                files.push(found);
            }
        }
        self.has_files |= !files.is_empty();
        self.taken += 1;
        Ok((self.taken, files))
    }

    fn passes_filter(&self, found: &Found) -> bool {
        let Some((globs, leaves_out)) = &self.filter else { return true };
        // People write a glob from the root as often as from the path.
        let paths = [self.project.below(found), &found.path];
        if *leaves_out {
            !paths.iter().flat_map(|path| path.ancestors()).any(|path| globs.is_match(path))
        } else {
            paths.iter().any(|path| globs.is_match(path))
        }
    }
}

fn search_file(
    searcher: &mut Searcher,
    matcher: &RegexMatcher,
    found: &Found,
    file: &File,
    lines: &mut Vec<String>,
) -> io::Result<()> {
    if lines.len() > MOST_MATCHES {
        return Ok(());
    }
    let sink = sinks::Bytes(|number, line| {
        let line = line.strip_suffix(b"\n").unwrap_or(line);
        let shown = excerpt(matcher, line.strip_suffix(b"\r").unwrap_or(line));
        lines.push(format!("{}:{number}:{shown}\n", plain_path(&found.path)));
        Ok(lines.len() <= MOST_MATCHES)
    });
    searcher.search_reader(matcher, file, sink)
}

/// Of a long line, the part around its first match.
fn excerpt(matcher: &RegexMatcher, line: &[u8]) -> String {
    use grep_matcher::Matcher as _;
    if line.len() <= WIDTH {
        return escaped(line);
    }
    let first = matcher.find(line).ok().flatten().map_or(0, |found| found.start());
    let start = character_start(line, first.saturating_sub(WIDTH / 5));
    let end = character_start(line, line.len().min(start + WIDTH));
    let mark = |is_cut| if is_cut { "[...]" } else { "" };
    format!("{}{}{}", mark(start > 0), escaped(&line[start..end]), mark(end < line.len()))
}
