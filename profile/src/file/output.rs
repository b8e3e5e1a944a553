//! Writing a file whole, or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};
use tempfile::TempPath;

/// As many links in a row as Linux follows.
const MOST_LINKS: usize = 40;
const GROUP_BITS: u32 = 0o070;

/// Whose permissions a new file gets.
#[derive(Clone, Copy)]
enum Access<'a> {
    /// Those that the umask leaves.
    Usual,
    /// Those of the file that it was made from.
    Copied(&'a Metadata),
    /// Those of the file that it replaces, with its owners as far as that is allowed.
    Kept(&'a Metadata),
}

/// Replaces the file at `path` in one step by what `produce` writes, or leaves it as it was.
///
/// The new file has the permissions of `like`, or else those of the old one. A device, a pipe or a descriptor such as
/// `/dev/stdout` is written to rather than replaced, and a link is followed. The inner error is that of `produce`.
pub fn replace_file<E>(
    path: &Path,
    like: Option<&Metadata>,
    produce: impl FnOnce(&File) -> Result<(), E>,
) -> io::Result<Result<(), E>> {
    let target = follow_links(path)?;
    if let Some(stream) = own_descriptor(&target)? {
        return Ok(produce(&stream));
    }
    let existing = fs::metadata(path).ok();
    let access = match (&existing, like) {
        (Some(old), _) if old.is_dir() => return Err(io::Error::other("is a directory; name the file to write")),
        (Some(old), _) if !old.is_file() => return Ok(produce(&File::options().write(true).open(path)?)),
        (_, Some(like)) => Access::Copied(like),
        (Some(old), None) => Access::Kept(old),
        (None, None) => Access::Usual,
    };
    match write_beside(&target, access, produce)? {
        Ok(written) => written.persist(&target).map(Ok).map_err(|failure| failure.error),
        Err(error) => Ok(Err(error)),
    }
}

/// Like [`replace_file`], but fails with [`io::ErrorKind::AlreadyExists`] if there is a file at `path` by the end.
pub fn create_file<E>(path: &Path, produce: impl FnOnce(&File) -> Result<(), E>) -> io::Result<Result<(), E>> {
    let target = follow_links(path)?;
    match write_beside(&target, Access::Usual, produce)? {
        Ok(written) => written.persist_noclobber(&target).map(Ok).map_err(|failure| failure.error),
        Err(error) => Ok(Err(error)),
    }
}

/// The absolute name under which writing to `path` makes a file. Two outputs clash if theirs are equal.
pub fn resolved(path: &Path) -> PathBuf {
    let target = follow_links(path).unwrap_or_else(|_| path.into());
    let directory = directory_of(&target);
    let directory = fs::canonicalize(directory).or_else(|_| std::path::absolute(directory));
    match (directory, target.file_name()) {
        (Ok(directory), Some(name)) => directory.join(name),
        _ => target,
    }
}

/// Whether `path` stands for an open descriptor, as `/dev/stdout` does. Writing there adds to a file.
pub fn is_descriptor(path: &Path) -> bool {
    follow_links(path).is_ok_and(|target| is_own_descriptor(&target))
}

/// Where the links at `path` end, whether or not there is a file. Those that stand for descriptors are not followed.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = path.to_owned();
    for _ in 0..=MOST_LINKS {
        match fs::read_link(&path) {
            Ok(link) if !is_own_descriptor(&path) => path = directory_of(&path).join(link),
            _ => return Ok(path),
        }
    }
    Err(rustix::io::Errno::LOOP.into())
}

fn is_own_descriptor(path: &Path) -> bool {
    let Ok(directory) = fs::canonicalize(directory_of(path)) else { return false };
    ["/proc/self/fd", "/proc/thread-self/fd"].iter().any(|own| fs::canonicalize(own).is_ok_and(|own| own == directory))
}

/// A duplicate of the descriptor that `path` stands for. Opening the path would start over at the offset zero.
fn own_descriptor(path: &Path) -> io::Result<Option<File>> {
    let number = path.file_name().and_then(|name| name.to_str()?.parse().ok());
    let Some(number) = number.filter(|_| path.is_symlink() && is_own_descriptor(path)) else { return Ok(None) };
    // SAFETY: the link shows that the descriptor is open, and it is borrowed only to be duplicated.
    Ok(Some(unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?.into()))
}

fn directory_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Fills a temporary file in the directory of `target`.
fn write_beside<E>(
    target: &Path,
    access: Access<'_>,
    produce: impl FnOnce(&File) -> Result<(), E>,
) -> io::Result<Result<TempPath, E>> {
    let directory = directory_of(target);
    let mode = if matches!(access, Access::Usual) { 0o666 } else { 0o600 };
    let mut builder = tempfile::Builder::new();
    builder.prefix(".eelrs-");
    // The full error would name the temporary file, which means nothing to the user.
    let explain = |error: io::Error| {
        let cause = fs::metadata(directory).err().unwrap_or_else(|| error.kind().into());
        io::Error::other(format!(
            "cannot create a file in {}: {cause}; name a directory that exists and has room",
            directory.display()
        ))
    };
    if let Some((file, link)) = nameless_file(directory, mode) {
        if let Err(error) = produce(&file) {
            return Ok(Err(error));
        }
        let give_name = |name: &Path| Ok(rustix::fs::linkat(CWD, &link, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
        access.apply(&file)?;
        return Ok(Ok(builder.make_in(directory, give_name).map_err(explain)?.into_temp_path()));
    }
    let file = builder.permissions(Permissions::from_mode(mode)).tempfile_in(directory).map_err(explain)?;
    if let Err(error) = produce(file.as_file()) {
        return Ok(Err(error));
    }
    access.apply(file.as_file())?;
    // A network file system may tell of a full disk only now.
    file.as_file().sync_data()?;
    Ok(Ok(file.into_temp_path()))
}

/// A file that not even a kill leaves behind, and the link by which it can get a name. Not every system has those.
fn nameless_file(directory: &Path, mode: u32) -> Option<(File, String)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).ok()?);
    let link = format!("/proc/self/fd/{}", file.as_raw_fd());
    fs::metadata(&link).is_ok().then_some((file, link))
}

impl Access<'_> {
    fn apply(self, file: &File) -> io::Result<()> {
        let mode = match self {
            Self::Usual => return Ok(()),
            // Set-ID bits are kept only for the same owner: otherwise they would lend out the rights of whoever ran eelrs.
            Self::Copied(from) => {
                let new = file.metadata()?;
                let keep_if = |same: bool, bit: u32| if same { bit } else { 0 };
                from.mode()
                    & (0o777 | keep_if(new.uid() == from.uid(), 0o4000) | keep_if(new.gid() == from.gid(), 0o2000))
            }
            // Only root can give a file away. What the old group could do is not for another.
            Self::Kept(old) => {
                let _ = fchown(file, Some(old.uid()), None);
                let _ = fchown(file, None, Some(old.gid()));
                let others_as_group = (old.mode() & 0o007) << 3;
                let group = if file.metadata()?.gid() == old.gid() { GROUP_BITS } else { others_as_group };
                old.mode() & (0o707 | group)
            }
        };
        file.set_permissions(Permissions::from_mode(mode))
    }
}
