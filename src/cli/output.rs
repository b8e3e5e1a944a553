//! Where results and messages go: results to standard output or a file, everything else to standard error.

use std::fs::{self, File, Metadata};
use std::io::{self, BufWriter, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, bail};
use console::Term;
use eelrs_profile::load::{FileId, ProfileKind};
use eelrs_profile::output::{create_file, is_descriptor, replace_file, resolved};
use eelrs_profile::printable;
use eelrs_profile::render::text::Terminal;

const BUFFER_SIZE: usize = 64 << 10;

/// Writes a line to standard error. If that is closed, there is nobody to tell.
pub fn message(text: &str) {
    let _ = writeln!(io::stderr(), "eelrs: {}", printable(text));
}

/// Writes a warning to standard error.
pub fn warning(text: &str) {
    message(&format!("warning: {text}"));
}

/// Writes an error and its causes to standard error, as one line.
pub fn error(error: &anyhow::Error) {
    message(&format!("error: {error:#}"));
}

/// Options that do not go together, which ends in status 2 as other wrong usage does.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misuse(String);

/// A [`Misuse`].
pub fn misuse(text: &str) -> anyhow::Error {
    Misuse(text.into()).into()
}

/// Whether `error` only means that the reader has seen enough, as `head` does.
pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    output_fault(error).is_some_and(|fault| fault.kind() == io::ErrorKind::BrokenPipe)
}

fn output_fault(error: &anyhow::Error) -> Option<&io::Error> {
    match error.downcast_ref() {
        Some(eelrs_profile::Error::Output(fault)) => Some(fault),
        _ => error.downcast_ref(),
    }
}

/// The terminal behind `stream`, if there is one.
pub fn terminal(stream: &Term) -> Option<Terminal> {
    let color = stream.features().colors_supported();
    stream.is_term().then(|| Terminal { width: stream.size().1.into(), color })
}

/// Buffers what `produce` writes to `stream`, and blames `name` if the writing fails.
pub fn write_stream(stream: impl Write, name: &str, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::with_capacity(BUFFER_SIZE, stream);
    let written = produce(&mut out).and_then(|()| Ok(out.flush()?));
    written.map_err(|error| if output_fault(&error).is_some() { error.context(name.to_owned()) } else { error })
}

/// Writes a result to standard output.
pub fn write_stdout(produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    refuse_appending(Path::new("/dev/stdout"))?;
    write_stream(io::stdout().lock(), "standard output", produce)
}

/// Fails if `path` is a descriptor that leads to a profile, as after `>> sum`. More bytes would spoil that.
fn refuse_appending(path: &Path) -> Result<()> {
    if is_descriptor(path) && ProfileKind::of_file(path).is_some() {
        let file = fs::canonicalize(path).unwrap_or_else(|_| path.into());
        bail!("{}: is a profile, which appending would damage; to add runs to it, use `merge` with -o", file.display());
    }
    Ok(())
}

/// Whether `path` is `-`.
pub fn is_stdout(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// Fails if standard output is a terminal.
pub fn refuse_terminal() -> Result<()> {
    if Term::stdout().is_term() {
        bail!("this output is not for a terminal; name a file with -o");
    }
    Ok(())
}

/// Writes a result to the file at `path`, or else to standard output, unless it is binary and that is a terminal.
pub fn write_result(
    path: Option<&Path>,
    is_binary: bool,
    produce: impl FnOnce(&mut dyn Write) -> Result<()>,
) -> Result<()> {
    let path = path.unwrap_or(Path::new("-"));
    if is_binary && is_stdout(path) {
        refuse_terminal()?;
    }
    write_file(path, produce)
}

/// Makes a directory, unless it is there.
pub fn make_directory(path: &Path) -> Result<()> {
    fs::create_dir_all(path).with_context(|| format!("{}: cannot make this directory; name another", path.display()))
}

/// Whether writing `output` replaces `input`.
pub fn is_in_place(input: &Path, output: &Path) -> bool {
    !is_stdout(output) && resolved(input) == resolved(output)
}

/// Whether there is a file at `path` that writing to it would destroy.
pub fn has_contents(path: &Path) -> bool {
    !is_stdout(path) && fs::metadata(path).is_ok_and(|file| file.is_file() && file.len() > 0)
}

/// Fails if `path` is a profile. `-o profiles/*` is an easy slip, and a run cannot be had again.
pub fn refuse_profile(path: &Path) -> Result<()> {
    if !is_stdout(path) && ProfileKind::of_file(path).is_some() {
        bail!("{}: is a profile, which the output would replace; name another file", path.display());
    }
    Ok(())
}

/// The error for an output that is also an input.
pub fn replaces_input(path: &Path) -> anyhow::Error {
    anyhow::anyhow!("{}: is read by this command, and the output would replace it; name another file", path.display())
}

/// Fails if `path` is a profile, a program, or a file that has been read so far.
pub fn check_replaceable(path: &Path) -> Result<()> {
    refuse_profile(path)?;
    if !is_stdout(path) && FileId::of(path).is_some_and(FileId::was_read) {
        return Err(replaces_input(path));
    }
    let mut magic = [0; 4];
    let is_read = has_contents(path) && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok();
    if is_read && magic == object::elf::ELFMAG {
        bail!("{}: is an ELF file, which the output would replace; name another file", path.display());
    }
    Ok(())
}

/// Fails if no file can be made at `path`.
pub fn check_writable(path: &Path) -> Result<()> {
    if is_stdout(path) || path.exists() && !path.is_dir() {
        return Ok(());
    }
    replace_file(path, None, |_| Err(())).map(drop).with_context(|| path.display().to_string())
}

/// Does what [`replace`] does, if the file is [replaceable](check_replaceable).
pub fn write_file(path: &Path, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    check_replaceable(path)?;
    // Sources and debug files are read only as the output needs them.
    replace(path, None, |out| produce(out).and_then(|()| check_replaceable(path)))
}

/// Buffers what `produce` writes to a file that [replaces](replace_file) the one at `path`, or to standard output.
pub fn replace(path: &Path, like: Option<&Metadata>, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    if is_stdout(path) {
        return write_stdout(produce);
    }
    refuse_appending(path)?;
    let name = path.display().to_string();
    replace_file(path, like, |file| write_stream(file, &name, produce)).context(name)?
}

/// Writes a new file, and returns whether it has: it has not if the name is taken.
pub fn create(path: &Path, produce: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<bool> {
    let name = path.display().to_string();
    match create_file(path, |file| write_stream(file, &name, produce)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
        written => written.context(name)?.map(|()| true),
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{MetadataExt, PermissionsExt};

    use super::*;

    #[test]
    fn a_failure_leaves_the_old_file_and_nothing_else() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("out");
        fs::write(&path, "old").unwrap();
        let result = write_file(&path, |out| {
            out.write_all(&[0; 2 * BUFFER_SIZE])?;
            bail!("gave up")
        });
        assert_eq!(result.unwrap_err().to_string(), "gave up");
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 1);
    }

    #[test]
    fn a_link_is_followed_and_permissions_are_copied() {
        let directory = tempfile::tempdir().unwrap();
        let (path, link) = (directory.path().join("out"), directory.path().join("link"));
        fs::write(&path, "old").unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o751)).unwrap();
        std::os::unix::fs::symlink(&path, &link).unwrap();
        replace(&link, Some(&fs::metadata(&path).unwrap()), |out| Ok(out.write_all(b"new")?)).unwrap();
        assert!(link.is_symlink());
        assert_eq!((fs::read(&path).unwrap(), fs::metadata(&path).unwrap().mode() & 0o7777), (b"new".into(), 0o751));
    }

    #[test]
    fn a_closed_pipe_is_recognised_through_its_context() {
        let (reader, writer) = io::pipe().unwrap();
        drop(reader);
        let error = write_stream(writer, "pipe", |out| Ok(out.write_all(b"text")?)).unwrap_err();
        assert!(is_closed_pipe(&error));
    }
}
