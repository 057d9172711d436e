//! A Java thread's name, and the object that it waits for.

use super::super::runtime::{Awaited, ThreadLayout, VirtualLayout};
use super::layout::{Layout, Table};
use super::loaders::Loaders;
use super::method::symbol;
use super::stream::Stream;
use crate::remote::Remote;
use holdup_cpu::OWN;

/// glibc keeps HotSpot's pointer to a thread's record this close to the start of its own record of it.
const THREAD_BLOCK_BYTES: u64 = 2304;
const MAX_FLAGS: u64 = 4096;
const MAX_FIELDS: u32 = 256;
const MAX_SUPERCLASSES: usize = 32;
const MAX_NAME_BYTES: u32 = 256;
/// From this version on, a monitor has its owner's id.
const OWNER_IS_ID: u32 = 24;
/// In a compact header, the class is in the top bits of the first word.
const COMPACT_CLASS_SHIFT: u8 = 42;
/// Each of these flags of a field adds a number to its record.
const OPTIONAL_NUMBERS: u32 = 0b10101;

/// What HotSpot lists for debuggers.
pub struct Offsets {
    stack_base: u64,
    stack_size: u64,
    pending_monitor: u64,
    thread_object: u64,
    monitor_object: u64,
    monitor_owner: Option<u64>,
    superclass: u64,
    constants: u64,
    fields: u64,
    /// Before 21. Then fields have six half-words each.
    field_count: Option<u64>,
    /// The addresses of the base and the shift of packed pointers: to objects, and to classes.
    packing: [[u64; 2]; 2],
    flags: [u64; 5],
}

impl Offsets {
    pub fn new(table: &Table) -> Option<Self> {
        let get = |name: &str| table.get(name);
        let of_thread =
            |field| get(&format!("JavaThread::{field}")).or(get(&format!("Thread::{field}")));
        let packing = |owner, old| {
            let part = |it| get(&format!("{owner}::{old}.{it}")).or(get(&format!("{owner}::{it}")));
            Some([part("_base")?, part("_shift")?])
        };
        let [list, count, size, name, value] =
            ["JVMFlag::flags", "JVMFlag::numFlags", "JVMFlag", "JVMFlag::_name", "JVMFlag::_addr"]
                .map(get);
        let old_fields = get("InstanceKlass::_fields");
        Some(Self {
            stack_base: of_thread("_stack_base")?,
            stack_size: of_thread("_stack_size")?,
            pending_monitor: of_thread("_current_pending_monitor")?,
            thread_object: of_thread("_threadObj")?,
            monitor_object: get("ObjectMonitor::_object")?,
            monitor_owner: get("ObjectMonitor::_owner"),
            superclass: get("Klass::_super")?,
            constants: get("InstanceKlass::_constants")?,
            fields: old_fields.or(get("InstanceKlass::_fieldinfo_stream"))?,
            field_count: old_fields.and(get("InstanceKlass::_java_fields_count")),
            packing: [
                packing("CompressedOops", "_narrow_oop")?,
                packing("CompressedKlassPointers", "_narrow_klass")?,
            ],
            flags: [list?, count?, size?, name?, value?],
        })
    }

    fn flags<const N: usize>(&self, names: [&str; N], remote: &Remote) -> Option<[bool; N]> {
        let ([list, count, size, name, value], mut found) = (self.flags, [false; N]);
        let first = remote.pointer(list, 0)?;
        for flag in (0..remote.u64(count, 0)?.min(MAX_FLAGS))
            .map(|it| first.wrapping_add(it.wrapping_mul(size)))
        {
            if let Some(at) =
                remote.c_string(flag, name).and_then(|it| names.iter().position(|name| *name == it))
            {
                found[at] = remote.u8(remote.pointer(flag, value)?, 0)? != 0;
            }
        }
        Some(found)
    }

    /// The offset of a field that the class itself declares.
    fn field(&self, class: u64, name: &str, layout: &Layout, remote: &Remote) -> Option<u64> {
        let (pool, fields) =
            (remote.pointer(class, self.constants)?, remote.pointer(class, self.fields)?);
        let is_named = |index: u32| {
            let entry = remote.pointer(pool.wrapping_add(layout.pool_size), 8 * u64::from(index));
            entry.and_then(|it| symbol(it, layout, remote)).is_some_and(|it| it == name)
        };
        // An array's items follow its length.
        let items = fields.wrapping_add(4);
        if let Some(count) = self.field_count {
            let count = u32::from(remote.u16(class, count)?).min(MAX_FIELDS);
            let mut records = (0..u64::from(count)).map(|it| items.wrapping_add(12 * it));
            let record =
                records.find(|&it| remote.u16(it, 2).is_some_and(|it| is_named(it.into())))?;
            return Some((remote.u32(record, 8)? >> 2).into());
        }
        let mut stream = Stream::new(remote, items, layout.version);
        let (count, _injected) = (stream.unsigned()?, stream.unsigned()?);
        for _ in 0..count.min(MAX_FIELDS) {
            let [index, _signature, offset, _access, flags] =
                std::array::from_fn(|_| stream.unsigned());
            if is_named(index?) {
                return offset.map(Into::into);
            }
            (0..(flags? & OPTIONAL_NUMBERS).count_ones())
                .try_for_each(|_| stream.unsigned().map(drop))?;
        }
        None
    }
}

pub struct Threads {
    pub layout: ThreadLayout,
    /// The base and the shift of a packed pointer to a class.
    classes: (u64, u32),
    /// In a `Thread`, its name. In a `String`, its bytes and their coding. In an array, its length.
    name: u64,
    bytes: u64,
    coding: u64,
    length: u64,
    items: u64,
}

impl Threads {
    /// Learns it all from one thread that has a Java frame at `stack_pointer`.
    pub fn learn(
        (thread_pointer, stack_pointer): (u64, u64),
        (offsets, layout): (&Offsets, &Layout),
        loaders: Option<&Loaders>,
        remote: &Remote,
    ) -> Option<Self> {
        let is_own = |record: u64| {
            let depth = remote.u64(record, offsets.stack_base)?.checked_sub(stack_pointer)?;
            Some(depth < remote.u64(record, offsets.stack_size)? && depth < u32::MAX.into())
        };
        let block = remote.bytes(
            thread_pointer,
            OWN.descriptor_below.wrapping_neg(),
            THREAD_BLOCK_BYTES,
        )?;
        let words = block.as_chunks().0.iter().map(|it| u64::from_le_bytes(*it));
        // Another pointer can lead to two words that happen to span the stack.
        let mut slots = words.enumerate().filter(|&(_, it)| it != 0 && is_own(it) == Some(true));
        slots.find_map(|(slot, _)| {
            Self::with_record_in(slot, thread_pointer, (offsets, layout), loaders, remote)
        })
    }

    /// `None` unless that word of glibc's record leads to a `java.lang.Thread` that points back.
    fn with_record_in(
        slot: usize,
        thread_pointer: u64,
        (offsets, layout): (&Offsets, &Layout),
        loaders: Option<&Loaders>,
        remote: &Remote,
    ) -> Option<Self> {
        let names = [
            "UseCompressedOops",
            "UseCompressedClassPointers",
            "UseCompactObjectHeaders",
            "UseZGC",
        ];
        // ZGC's pointers have flags among their bits.
        let [packs_objects, packs_classes, is_compact, _] =
            offsets.flags(names, remote).filter(|it| !it[3])?;
        let packing = |[base, shift]: [u64; 2], is_used| match is_used {
            true => Some((remote.u64(base, 0)?, remote.u32(shift, 0).filter(|&it| it < 32)?)),
            false => Some((0, 0)),
        };
        let (object_base, object_shift) = packing(offsets.packing[0], packs_objects)?;
        let length = if is_compact {
            8
        } else if packs_classes {
            12
        } else {
            16
        };
        let mut it = Self {
            layout: ThreadLayout {
                object_base,
                record: 8 * slot as i16 - OWN.descriptor_below as i16,
                pending_monitor: offsets.pending_monitor.try_into().ok()?,
                thread_object: offsets.thread_object.try_into().ok()?,
                monitor_object: offsets.monitor_object.try_into().ok()?,
                blocker: 0,
                object_shift: object_shift as u8,
                packs_objects,
                class: if is_compact { 0 } else { 8 },
                class_shift: if is_compact { COMPACT_CLASS_SHIFT } else { 0 },
                packs_classes,
                virtual_threads: VirtualLayout::default(),
            },
            classes: packing(offsets.packing[1], packs_classes)?,
            name: 0,
            bytes: 0,
            coding: 0,
            length,
            items: if layout.version < 23 { (length + 4).next_multiple_of(8) } else { length + 4 },
        };
        let thread = it.thread_object(thread_pointer, remote)?;
        let own = it.class_at(it.class_word(thread, remote)?);
        let classes =
            std::iter::successors(Some(own), |&it| remote.pointer(it, offsets.superclass));
        let is_thread =
            |&it: &u64| class_name(it, layout, remote).is_some_and(|it| it == "java.lang.Thread");
        let class = classes.take(MAX_SUPERCLASSES).find(is_thread)?;
        let field = |class, name| offsets.field(class, name, layout, remote);
        // While a thread waits, glibc points into its stack, where a handle of a `Thread` can lie.
        let record = remote.pointer(thread_pointer, it.layout.record as u64)?;
        let record_field = field(class, "eetop")?;
        remote.pointer(thread, record_field).filter(|&it| it == record)?;
        (it.layout.blocker, it.name) =
            (field(class, "parkBlocker")?.try_into().ok()?, field(class, "name")?);
        let string = it.class_at(it.class_word(it.reference(thread, it.name, remote)?, remote)?);
        (it.bytes, it.coding) = (field(string, "value")?, field(string, "coder")?);
        let small = |class, name| u16::try_from(field(class, name)?).ok();
        let of_virtual_threads = || {
            Some(VirtualLayout {
                continuation: small(class, "cont")?,
                target: small(
                    loaders?.own_class("jdk/internal/vm/Continuation", layout, remote)?,
                    "target",
                )?,
                first_field: length as u16,
                id: small(class, "tid")?,
                record: record_field.try_into().ok()?,
                monitor_owner: offsets
                    .monitor_owner
                    .filter(|_| layout.version >= OWNER_IS_ID)
                    .unwrap_or(0)
                    .try_into()
                    .ok()?,
            })
        };
        it.layout.virtual_threads = of_virtual_threads().unwrap_or_default();
        Some(it)
    }

    pub fn name(&self, thread_pointer: u64, remote: &Remote) -> Option<String> {
        let string =
            self.reference(self.thread_object(thread_pointer, remote)?, self.name, remote)?;
        let array = self.reference(string, self.bytes, remote)?;
        let bytes = remote.bytes(
            array,
            self.items,
            remote.u32(array, self.length)?.min(MAX_NAME_BYTES).into(),
        )?;
        Some(match remote.u8(string, self.coding)? {
            0 => bytes.into_iter().map(char::from).collect(),
            _ => String::from_utf16_lossy(&Vec::from_iter(
                bytes.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it)),
            )),
        })
    }

    /// As `java_locks.h` does it for a thread that is falling asleep.
    pub fn awaited(&self, thread_pointer: u64, remote: &Remote) -> Option<Awaited> {
        let record = remote.pointer(thread_pointer, self.layout.record as u64)?;
        let monitor = remote.pointer(record, self.layout.pending_monitor.into());
        let object = match monitor {
            Some(it) => {
                remote.pointer(remote.pointer(it, self.layout.monitor_object.into())?, 0)?
            }
            None => self.reference(
                self.thread_object(thread_pointer, remote)?,
                self.layout.blocker.into(),
                remote,
            )?,
        };
        Some(Awaited {
            address: monitor.unwrap_or(object),
            class: self.class_word(object, remote)?,
            is_monitor: monitor.is_some(),
        })
    }

    /// The class that a programmer knows the lock by. `None` if a thread parks on that for
    /// something else.
    pub fn lock_class(&self, it: Awaited, layout: &Layout, remote: &Remote) -> Option<String> {
        let name = class_name(self.class_at(it.class), layout, remote)?;
        let is_lock =
            name.starts_with("java.util.concurrent.locks.") && !name.ends_with("$ConditionObject");
        match it.is_monitor {
            true => Some(name),
            false => name.split('$').next().filter(|_| is_lock).map(Into::into),
        }
    }

    fn thread_object(&self, thread_pointer: u64, remote: &Remote) -> Option<u64> {
        let record = remote.pointer(thread_pointer, self.layout.record as u64)?;
        remote.pointer(remote.pointer(record, self.layout.thread_object.into())?, 0)
    }

    fn reference(&self, object: u64, field: u64, remote: &Remote) -> Option<u64> {
        if !self.layout.packs_objects {
            return remote.pointer(object, field);
        }
        let packed = remote.u32(object, field).filter(|&it| it != 0)?;
        Some(self.layout.object_base.wrapping_add(u64::from(packed) << self.layout.object_shift))
    }

    fn class_word(&self, object: u64, remote: &Remote) -> Option<u64> {
        let word = remote.u64(object, self.layout.class.into())? >> self.layout.class_shift;
        Some(if self.layout.packs_classes { word & u64::from(u32::MAX) } else { word })
    }

    fn class_at(&self, word: u64) -> u64 {
        self.classes.0.wrapping_add(word << self.classes.1)
    }
}

fn class_name(class: u64, layout: &Layout, remote: &Remote) -> Option<String> {
    Some(symbol(remote.pointer(class, layout.class_name)?, layout, remote)?.replace('/', "."))
}
