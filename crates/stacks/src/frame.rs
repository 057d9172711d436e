use holdup_trace::{Language, ModuleId};

/// Between the ids of files and those of the kernel's modules.
const LANGUAGES: std::ops::Range<u32> = 1 << 31..(1 << 31) + 8;

/// A frame before it has a name. It does not depend on where its module was loaded.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RawFrame {
    pub module: Option<ModuleId>,
    /// The address to look up, as the module's file numbers it; the plain address if there is
    /// no module.
    pub offset: u64,
    pub kind: FrameKind,
    pub guessed: bool,
}

impl RawFrame {
    /// One that a runtime has named. `number` stands for that name.
    pub(crate) fn named(language: Language, number: u64) -> Self {
        let module = Some(ModuleId(LANGUAGES.start + language as u32));
        Self { module, offset: number, kind: FrameKind::Call, guessed: false }
    }

    /// All of it, in a form that is quick to hash.
    pub fn words(&self) -> [u64; 2] {
        let module = self.module.map_or(0, |it| u64::from(it.0) + 1);
        [self.offset, module << 16 | (self.kind as u64) << 8 | u64::from(self.guessed)]
    }

    pub fn is_named(&self) -> bool {
        self.module.is_some_and(|it| LANGUAGES.contains(&it.0))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// `offset` is an instruction: where the thread stopped, or the jump of a tail call.
    Instruction,
    /// `offset` is a return address minus one, the last byte of the call.
    Call,
    /// The kernel's way back from a signal handler. Nothing called it.
    SignalReturn,
    /// `offset` is the start of a function that left by a jump from an unknown line.
    Function,
}
