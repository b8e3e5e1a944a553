//! Why a routine is left as it is.

use eelrs_arch::Addr;

/// Something about a routine that eelrs cannot vouch for. Doubt costs coverage, never correctness.
///
/// A message that has a place ends in `, at ADDRESS`. Reports group routines by what comes before that.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Doubt {
    /// The user did not ask for it.
    #[error("{}", Self::NOT_SELECTED)]
    NotSelected,
    /// Control reaches bytes that are no instruction.
    #[error("control reaches bytes that are not an instruction, at {0}")]
    Undecodable(Addr),
    /// It has an instruction of this extension, which the decoder does not know.
    #[error("it uses {1} instructions, which eelrs does not know, at {0}")]
    UnknownExtension(Addr, &'static str),
    /// An instruction would not do the same elsewhere.
    #[error("an instruction cannot be moved, at {0}")]
    Immovable(Addr),
    /// A call that is really something else: a read of the program counter, or a return in disguise.
    #[error("a call leads into the routine itself, at {0}")]
    CallsInside(Addr),
    /// The callee uses its return address to find data, or returns to somewhere else.
    #[error("a callee changes its return address, at {0}")]
    CalleeChangesReturn(Addr),
    /// The callee returns its return address, from which the routine finds data or code.
    #[error("it gets its own address from a callee, at {0}")]
    AddressFromCall(Addr),
    /// The routine at this address would find that a copy lies beyond `etext`.
    #[error("a callee checks whether it is called from the program's text, at {0}")]
    CalleeChecksCaller(Addr),
    /// A signal handler may look for the interrupted address among its labels.
    #[error("other code compares an address with its labels")]
    AddressCompared,
    /// The kernel knows the sequence that starts here by its addresses.
    #[error("a restartable sequence has to stay where it is, at {0}")]
    Restartable(Addr),
    /// The entry of a table at this address names one of its instructions.
    #[error("the program may look its instructions up in a table, or patch them, at {0}")]
    NamedByTable(Addr),
    /// The instruction at this address takes the address of its code as that of data.
    #[error("the program copies or patches its code, at {0}")]
    UsedAsData(Addr),
    /// A pointer, a return or the jump of another routine may lead to this code, by a way that the graph lacks.
    #[error("some of its code could run uncounted, at {0}")]
    MayRunUncounted(Addr),
    /// The jump at this address shows that those of the code around it may land anywhere.
    #[error("it lies in assembly without unwind entries, where computed jumps may land anywhere, at {0}")]
    AmongStrayJumps(Addr),
    /// A language's run-time has tables of the addresses in it.
    #[error("the run-time of {0} looks up its return addresses")]
    KnownToRuntime(&'static str),
    /// Unwinders know this code by its address or by its bytes.
    #[error("it returns from signal handlers")]
    SignalReturn,
    /// Its unwind information cannot be carried along.
    #[error("its unwind information cannot be moved: {0}")]
    Unwind(String),
    /// Only a pointer suggests that it is code.
    #[error("it may be data")]
    MayBeData,
    /// The graph is beyond the stated limits.
    #[error("its control flow is too involved to follow")]
    TooInvolved,
    /// Code that enters here would stay in the original.
    #[error("there is no room for a jump, at {0}")]
    NoRoom(Addr),
    /// An edit cannot be made.
    #[error("{1}, at {0}")]
    Edit(Addr, &'static str),
}

impl Doubt {
    /// What [`Self::NotSelected`] says.
    pub const NOT_SELECTED: &str = "not selected";
}
