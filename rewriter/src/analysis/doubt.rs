//! Why a routine is left as it is.

use eelrs_arch::Addr;

/// Something about a routine that eelrs cannot vouch for. Doubt costs coverage, never correctness.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Doubt {
    /// The user did not ask for it.
    #[error("{}", Self::NOT_SELECTED)]
    NotSelected,
    /// Control reaches bytes that are no instruction.
    #[error("the bytes at {0} are not an instruction")]
    Undecodable(Addr),
    /// An instruction would not do the same elsewhere.
    #[error("the instruction at {0} cannot be moved")]
    Immovable(Addr),
    /// A call that is really something else: a read of the program counter, or a return in disguise.
    #[error("the call at {0} leads into the routine itself")]
    CallsInside(Addr),
    /// The callee uses its return address to find data, or returns to somewhere else.
    #[error("the routine called at {0} changes its return address")]
    CalleeChangesReturn(Addr),
    /// The callee returns its return address, from which the routine finds data or code.
    #[error("the call at {0} tells it where it is")]
    AddressFromCall(Addr),
    /// A signal handler may look for the interrupted address among its labels.
    #[error("other code compares an address with its labels")]
    AddressCompared,
    /// The kernel knows the sequence that starts here by its addresses.
    #[error("the restartable sequence at {0} has to stay where it is")]
    Restartable(Addr),
    /// A language's run-time has tables of the addresses in it.
    #[error("the run-time of {0} knows it by its addresses")]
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
    #[error("there is no room for a jump at {0}")]
    NoRoom(Addr),
    /// An edit cannot be made.
    #[error("{1} at {0}")]
    Edit(Addr, &'static str),
}

impl Doubt {
    /// What [`Self::NotSelected`] says.
    pub const NOT_SELECTED: &str = "not selected";
}
