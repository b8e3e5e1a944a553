//! The runtime's image, and the state that follows it.

use std::sync::Arc;

use eelrs_arch::{Abi, Addr, NewAddr};
use eelrs_runtime::interface::{Config, Hook, Service};

use crate::elf::{Extension, Image, NewSection, NewSymbol, Role, Segment, SymbolKind};
use crate::unwind::{FrameTable, Frames};
use crate::{Error, Result};

/// The runtime for one target.
pub struct Runtime {
    image: Arc<Image<'static>>,
    pub(super) frames: Frames<'static>,
    code: Segment,
    zeros: Segment,
    config: Addr,
    services: Vec<Addr>,
    hooks: Vec<Addr>,
    page_size: u64,
}

impl Runtime {
    /// The runtime for the target with these conventions.
    pub fn for_target(abi: &Abi) -> Result<Self> {
        let broken = || Error::Internal(format!("the runtime for {} is missing or damaged", abi.name));
        let image = Arc::new(Image::parse_any(eelrs_runtime::image(abi.name).ok_or_else(broken)?)?);
        let [code, zeros] = image.segments().to_vec().try_into().map_err(|_| broken())?;
        let symbol = |name| image.symbol_address(name).ok_or_else(broken);
        let services = Service::ALL.iter().map(|&(_, name)| symbol(name)).collect::<Result<_>>()?;
        let hooks = Hook::ALL.iter().map(|hook| symbol(hook.symbol())).collect::<Result<_>>()?;
        let (config, Addr(page_size)) = (symbol(Config::SYMBOL)?, symbol("PAGE_SIZE")?);
        Ok(Self { frames: Frames::parse(&image)?, config, code, zeros, services, hooks, page_size, image })
    }

    /// The largest page size of the target, to which the parts of the state are aligned.
    pub fn page_size(&self) -> u32 {
        self.page_size as u32
    }

    /// The least distance by which to move the image so that it starts at `start` or later, and its zeros on a page
    /// boundary of the program.
    pub(super) fn bias(&self, start: NewAddr, page_size: u64) -> u64 {
        let zeros = start + (self.zeros.address - self.code.address);
        zeros.align_up(page_size.max(self.page_size)) - NewAddr::from(self.zeros.address)
    }

    /// The unwind table of a routine that has no frame.
    pub(super) fn frameless(&self) -> Result<FrameTable<'static>> {
        let frame = self.frames.covering(self.hooks[Hook::Yield as usize]);
        self.frames.evaluate(frame.ok_or_else(|| Error::Internal("the runtime has no unwind tables".into()))?)
    }

    pub(super) fn service(&self, number: u8, bias: u64) -> NewAddr {
        NewAddr::from(self.services[usize::from(number)]) + bias
    }

    pub(super) fn hook(&self, hook: Hook, bias: u64) -> NewAddr {
        NewAddr::from(self.hooks[hook as usize]) + bias
    }

    pub(super) fn state(&self, bias: u64) -> NewAddr {
        (NewAddr::from(self.zeros.address) + self.zeros.memory_size + bias).align_up(self.page_size)
    }

    pub(super) fn config(&self, bias: u64) -> NewAddr {
        NewAddr::from(self.config) + bias
    }

    /// A `tool` has its table somewhere, and this many bytes of data. `graphs` is where those are.
    pub(super) fn sections(
        &self,
        file: &Image<'_>,
        config: &Config,
        bias: u64,
        extension: &Extension<'_>,
        (tool, graphs): (Option<(NewAddr, u64)>, Option<NewAddr>),
    ) -> Result<[NewSection; 2]> {
        let (start, zeros) = (NewAddr::from(self.code.address) + bias, NewAddr::from(self.zeros.address) + bias);
        let mut bytes = self.image.bytes_at(self.code.address).to_vec();
        let own_address = self.config(bias);
        let distance_to = |place: Option<NewAddr>| {
            let distance = place.map_or(0, |place| own_address - place);
            if file.word == 8 && i32::try_from(distance as i64).is_err() {
                return Err(Error::Unsupported(
                    "it spans more than 2 GiB; instrument fewer routines, with --only".into(),
                ));
            }
            Ok(distance as u32)
        };
        let config = Config {
            state: (self.state(bias) - own_address) as u32,
            address: (own_address + extension.shift()).0 as u32,
            init: distance_to(file.init().map(NewAddr::from))?,
            fini: distance_to(file.fini().map(NewAddr::from))?,
            additions: distance_to(Some(extension.start()))?,
            tool: distance_to(tool.map(|(table, _)| table))?,
            graphs: distance_to(graphs)?,
            ..*config
        };
        let mut filled = config.identity.to_vec();
        for number in config.numbers() {
            self.image.format().put(&mut filled, 4, number);
        }
        bytes[(self.config - self.code.address) as usize..][..filled.len()].copy_from_slice(&filled);
        let size = self.state(bias) + u64::from(config.size()) + tool.map_or(0, |(_, size)| size) - zeros;
        Ok([
            NewSection::new(".eelrs.runtime", Role::Code, start, bytes),
            NewSection::empty(".eelrs.bss", Role::Zero, zeros, size),
        ])
    }

    pub(super) fn symbols(&self, bias: u64) -> impl Iterator<Item = NewSymbol> {
        let functions = self.image.symbols().iter().filter(|symbol| symbol.kind == SymbolKind::Function);
        // The runtime's own `memcpy` must not be taken for the program's.
        let own = functions.filter(|symbol| symbol.name.contains("eelrs"));
        own.map(move |it| NewSymbol {
            name: plain_name(&it.name),
            address: NewAddr::from(it.address) + bias,
            size: it.size,
        })
    }
}

/// A debugger would take `eelrs_runtime::storage::open` for one of the functions that `break open` means.
fn plain_name(symbol: &str) -> String {
    let name = eelrs_map::demangle(symbol);
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join(".")
}
