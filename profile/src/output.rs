//! Writing a file whole, or not at all.

use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

/// Replaces the file at `path` in one step by what `produce` writes, or leaves it as it was.
///
/// The new file has the permissions of `like`, or else the usual ones. A device or a pipe is written to rather than
/// replaced, and a link is followed. The inner error is that of `produce`.
pub fn replace_file<E>(
    path: &Path,
    like: Option<&Metadata>,
    produce: impl FnOnce(&File) -> Result<(), E>,
) -> io::Result<Result<(), E>> {
    let target = match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => return Err(io::Error::other("is a directory; name the file to write")),
        Ok(existing) if existing.is_file() => fs::canonicalize(path)?,
        Ok(_) => return Ok(produce(&File::options().write(true).open(path)?)),
        Err(_) => fs::read_link(path).map_or(path.into(), |link| path.with_file_name("").join(link)),
    };
    let directory = target.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mode = if like.is_some() { 0o600 } else { 0o666 };
    let fill = |file: &File| match produce(file) {
        Ok(()) => like.map_or(Ok(()), |like| copy_permissions(like, file)).map(Ok),
        failure => Ok(failure),
    };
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
    let (filled, name) = match nameless_file(directory, mode) {
        Some((file, link)) => {
            let filled = fill(&file)?;
            let give_name = |name: &Path| Ok(rustix::fs::linkat(CWD, &link, CWD, name, AtFlags::SYMLINK_FOLLOW)?);
            (filled, builder.make_in(directory, give_name).map_err(explain)?.into_temp_path())
        }
        None => {
            let file = builder.permissions(Permissions::from_mode(mode)).tempfile_in(directory).map_err(explain)?;
            let filled = fill(file.as_file())?;
            // A network file system may tell of a full disk only now.
            file.as_file().sync_data()?;
            (filled, file.into_temp_path())
        }
    };
    if filled.is_ok() {
        name.persist(&target).map_err(|failure| failure.error)?;
    }
    Ok(filled)
}

/// A file that not even a kill leaves behind, and the link by which it can get a name. Not every system has those.
fn nameless_file(directory: &Path, mode: u32) -> Option<(File, String)> {
    let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(directory, flags, Mode::from_raw_mode(mode)).ok()?);
    let link = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&file));
    fs::metadata(&link).is_ok().then_some((file, link))
}

/// Set-ID bits are kept only for the same owner: otherwise they would lend out the rights of whoever ran eelrs.
fn copy_permissions(from: &Metadata, to: &File) -> io::Result<()> {
    let new = to.metadata()?;
    let keep_if = |same: bool, bit: u32| if same { bit } else { 0 };
    let mask = 0o777 | keep_if(new.uid() == from.uid(), 0o4000) | keep_if(new.gid() == from.gid(), 0o2000);
    to.set_permissions(Permissions::from_mode(from.mode() & mask))
}
