//! Finds the libraries of a program as the dynamic loader would, without running anything.

use std::env::consts::ARCH;
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt as _;
use std::path::{Path, PathBuf};

use elf::endian::NativeEndian;
use elf::{ElfStream, abi};
use sandbox_sys::search_path::first_bytes;

/// Where glibc lists the libraries of the system.
pub const CACHE: &str = "/etc/ld.so.cache";
const CACHE_MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
const DEFAULT_DIRECTORIES: [&str; 5] =
    ["/lib64", "/usr/lib64", "/lib", "/usr/local/lib", "/usr/lib"];
const MACHINE: u16 = if cfg!(target_arch = "x86_64") { abi::EM_X86_64 } else { abi::EM_AARCH64 };

pub enum Kind {
    Binary(Needs),
    Script { interpreter: PathBuf },
}

/// What a program or a library asks of the loader.
#[derive(Default)]
pub struct Needs {
    loader: Option<PathBuf>,
    libraries: Vec<String>,
    /// Its own directories to look in first.
    directories: Vec<PathBuf>,
}

pub struct Loader {
    cache: Vec<u8>,
}

impl Loader {
    pub fn new() -> Self {
        let mut cache = std::fs::read(CACHE).unwrap_or_default();
        // A table in an older format may come first.
        let start = cache.windows(CACHE_MAGIC.len()).position(|bytes| bytes == CACHE_MAGIC);
        cache.drain(..start.unwrap_or(cache.len()));
        Self { cache }
    }

    /// Debian's directory for the libraries of this architecture.
    pub fn multiarch(prefix: &Path) -> PathBuf {
        prefix.join(format!("lib/{ARCH}-linux-gnu"))
    }

    /// Whether the kernel can run `path` with no help from a shell.
    pub fn is_runnable(path: &Path) -> bool {
        let start = first_bytes(path);
        start.starts_with(b"#!") || is_native(&start)
    }

    pub fn inspect(path: &Path) -> Option<Kind> {
        if let Some(needs) = needs(path) {
            return Some(Kind::Binary(needs));
        }
        let start = first_bytes(path);
        let mut words = start.strip_prefix(b"#!")?.split(u8::is_ascii_whitespace);
        let interpreter = OsStr::from_bytes(words.find(|word| !word.is_empty())?).into();
        Some(Kind::Script { interpreter })
    }

    /// The files that may meet `needs`. The loader chooses among the builds for several processors.
    pub fn files(&self, needs: &Needs) -> Vec<PathBuf> {
        let mut files = Vec::from_iter(needs.loader.clone());
        for name in &needs.libraries {
            let look_in = |directory: &Path| Some(directory.join(name)).filter(|it| it.is_file());
            let mut found = Vec::from_iter(needs.directories.iter().find_map(|it| look_in(it)));
            if found.is_empty() {
                found.extend(self.cached(name));
            }
            if found.is_empty() {
                let own = Self::multiarch("/usr".as_ref());
                let defaults = DEFAULT_DIRECTORIES.iter().map(Path::new).chain([own.as_path()]);
                found.extend(defaults.filter_map(look_in));
            }
            files.extend(found);
        }
        files
    }

    /// After a header of 48 bytes, each entry of 24 has the offsets of a name and of a path.
    fn cached(&self, name: &str) -> impl Iterator<Item = PathBuf> {
        let number =
            |at: usize| Some(u32::from_ne_bytes(*self.cache.get(at..)?.first_chunk()?) as usize);
        let rest = move |at| self.cache.get(number(at)?..);
        let count = number(CACHE_MAGIC.len()).unwrap_or(0).min(self.cache.len() / 24);
        (0..count).map(|index| 48 + 24 * index).filter_map(move |entry| {
            rest(entry + 4)?.strip_prefix(name.as_bytes())?.strip_prefix(b"\0")?;
            let path = CStr::from_bytes_until_nul(rest(entry + 8)?).ok()?;
            Some(OsStr::from_bytes(path.to_bytes()).into())
        })
    }
}

/// `None` unless `path` is an ELF file.
fn needs(path: &Path) -> Option<Needs> {
    let mut file = ElfStream::<NativeEndian, _>::open_stream(File::open(path).ok()?).ok()?;
    let mut needs = Needs::default();
    let sections = file.section_headers().clone();
    let segment = file.segments().iter().find(|segment| segment.p_type == abi::PT_INTERP);
    let holds_it = |at: u64| sections.iter().find(|it| it.sh_offset == at && it.sh_size > 0);
    if let Some(section) = segment.and_then(|segment| holds_it(segment.p_offset)) {
        let name = CStr::from_bytes_until_nul(file.section_data(section).ok()?.0).ok()?;
        needs.loader = Some(OsStr::from_bytes(name.to_bytes()).into());
    }
    let Some(dynamic) = sections.iter().find(|section| section.sh_type == abi::SHT_DYNAMIC) else {
        return Some(needs);
    };
    let entries: Vec<_> = file.dynamic().ok()??.iter().collect();
    let strings = file.section_data_as_strtab(sections.get(dynamic.sh_link as usize)?).ok()?;
    let origin = path.parent()?.to_string_lossy();
    for entry in entries {
        let (tag, text) = (entry.d_tag, || strings.get(entry.d_val() as usize).ok());
        match tag {
            abi::DT_NEEDED => needs.libraries.push(text()?.into()),
            abi::DT_RPATH | abi::DT_RUNPATH => {
                let list = text()?.replace("${ORIGIN}", &origin).replace("$ORIGIN", &origin);
                let list = list.split(':').map(PathBuf::from);
                needs.directories.extend(list.filter(|directory| directory.is_absolute()));
            }
            _ => {}
        }
    }
    Some(needs)
}

fn is_native(start: &[u8]) -> bool {
    start.starts_with(&abi::ELFMAGIC) && start.get(18..20) == Some(&MACHINE.to_ne_bytes())
}
