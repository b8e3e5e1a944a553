//! `--follow`.

use std::cell::OnceCell;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{fs, io};

use anyhow::{Context, Result, bail};
use eelrs_profile::load::{Purpose, Sources, map_file};
use eelrs_profile::model::{FileKind, Profile};
use eelrs_profile::render::text::{counted, grouped};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::Args;
use crate::cli::rewrite::RewriteOptions;
use crate::cli::{cache, output};
use crate::launch::follow::{self, Followed, Plan, Rewriter};
use crate::launch::process::HeldSignals;
use crate::launch::sampler::Sampler;
use crate::launch::workspace::Profiles;

/// Rewrites as the options say, and tells a terminal of it.
struct Shop<'a> {
    options: &'a RewriteOptions,
    line: OnceCell<ProgressBar>,
}

impl Rewriter for Shop<'_> {
    fn recipe(&self) -> String {
        self.options.recipe()
    }

    fn rewrite(&self, input: &Path, output: &Path) -> Result<Option<String>> {
        match self.options.for_any_file().rewrite(input) {
            Ok(program) => {
                let file = fs::File::create_new(output)?;
                output::write_stream(file, "its copy", |out| Ok(program.rewritten.file.write_to(out)?))?;
                Ok(None)
            }
            Err(error) if error.is::<io::Error>() => Err(error),
            // The first link of the chain is the name.
            Err(error) => Ok(Some(error.chain().skip(1).map(|it| it.to_string()).collect::<Vec<_>>().join(": "))),
        }
    }

    fn progress(&self, names: &[&Path], waiting: usize) {
        if self.options.is_quiet() {
            return;
        }
        let style = ProgressStyle::with_template("{wide_msg}").expect("the template is well formed");
        let line =
            self.line.get_or_init(|| ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear));
        if names.is_empty() {
            line.finish_and_clear();
            return line.reset();
        }
        let names: Vec<_> = names.iter().map(|name| name.file_name().unwrap_or_default().to_string_lossy()).collect();
        let more = if waiting == 0 { String::new() } else { format!(", and then {waiting} more") };
        line.set_message(format!("eelrs: rewriting {}{more}", eelrs_profile::printable(&names.join(", "))));
        line.force_draw();
    }
}

impl Args {
    pub(super) fn follow(&self, program: &Path, purpose: Purpose) -> Result<(ExitStatus, Option<Profile>)> {
        let name = || program.display().to_string();
        if let Ok(bytes) = map_file(program)
            && follow::is_foreign(&bytes)
        {
            bail!("{}: --follow is for this machine's programs; use --with-libs", name());
        }
        let cache = cache::of_user()?;
        self.make_room_to_save()?;
        // This is dropped last.
        let signals = HeldSignals::new();
        let lease = cache.lease()?;
        let profiles = Profiles::new(self.live.as_deref())?;
        let shop = Shop { options: &self.rewrite, line: OnceCell::new() };
        let plan = Plan {
            rewriter: &shop,
            libraries: &self.with_libs,
            cache: &cache,
            lease: &lease,
            profiles: profiles.path(),
        };
        let mut command = Command::new(program);
        command.arg0(&self.command[0]).args(&self.command[1..]);
        let sampler = self.start_sampler(&profiles)?;
        let followed = follow::run(&mut command, &plan, &signals).with_context(name)?;
        let samples = sampler.map(Sampler::finish).transpose()?;
        drop(shop);
        self.tell_of(&followed);
        if followed.misses > 0 {
            cache.trim(cache.bound).with_context(|| cache.path.display().to_string())?;
        }
        let (copies, tracers) = (followed.copies.clone(), followed.left.iter().cloned().collect());
        let sources = Sources { copies, tracers, purpose, ..Sources::default() };
        let profile = self.collect(program, followed.status, &profiles, sources, |profile| {
            list_unseen(profile, &followed);
        })?;
        Ok((followed.status, self.with_samples(profile, samples)?))
    }

    fn tell_of(&self, followed: &Followed) {
        if !self.rewrite.is_quiet() {
            let cached = grouped((followed.copies.len() - followed.misses) as u64);
            let files = counted(followed.copies.len() as u64, "file");
            output::message(&format!("the command ran with {files} rewritten, {cached} of them from the cache"));
        }
        for program in &followed.left {
            let consequence = "so what it loads or starts once it runs is not followed";
            output::warning(&format!("{}: may trace processes itself, {consequence}", program.display()));
        }
        if followed.has_survivors {
            output::warning("processes are left running; what they do from now on is not counted");
        }
    }
}

fn list_unseen(profile: &mut Profile, followed: &Followed) {
    let mut unseen = Vec::from_iter(followed.unseen.iter().cloned());
    for mut file in profile.unseen() {
        // The tracer knows all programs that were started, and the runtime only those that were tried.
        let is_news = file.kind == FileKind::Library || file.reason.is_some();
        if is_news && !followed.unseen.iter().any(|known| known.path == file.path) {
            file.reason.get_or_insert("its process could not be followed as it loaded that".into());
            unseen.push(file);
        }
    }
    profile.set_unseen(unseen);
}
