//! `malloc`: the C library's, jemalloc, tcmalloc and mimalloc.

use super::kind::LockKind::*;
use super::primitive::{Primitive, named};
use super::table::{NOTHING, Runtime, Sleep, starts};

const ARENA: Primitive = named(
    Mutex,
    "malloc arena",
    "allocate less often, or give the allocator more arenas or larger caches for each thread",
);

pub const ALLOCATORS: Runtime = Runtime {
    modules: &["libjemalloc", "libtcmalloc", "libmimalloc"],
    functions: &["je_", "_rjem_", "tcmalloc::", "operator new", "operator delete"],
    #[rustfmt::skip]
    entries: &[
        "malloc", "free", "cfree", "calloc", "realloc", "memalign", "posix_memalign",
        "aligned_alloc", "malloc_trim", "mallocx", "sdallocx", "tc_malloc", "tc_free", "tc_new",
        "tc_newarray", "tc_delete", "tc_calloc", "tc_realloc", "mi_malloc", "mi_free",
        "operator new", "operator new[]", "operator delete", "operator delete[]",
    ],
    refine,
    ..NOTHING
};

fn refine(sleep: &Sleep, primitive: Primitive) -> Primitive {
    let allocates = (sleep.library.iter())
        .any(|it| ALLOCATORS.is_entered_by(it) || starts(it.module_name(), ALLOCATORS.modules));
    match primitive.kind {
        Mutex | Futex if allocates && sleep.call.is_some() => {
            Primitive { word: primitive.word, owners: primitive.owners, ..ARENA }
        }
        _ => primitive,
    }
}
