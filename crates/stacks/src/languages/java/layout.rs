//! The offsets and addresses that HotSpot lists for debuggers.

use rustc_hash::FxHashMap;

use super::super::runtime::Library;
use crate::remote::Remote;

const MAX_ENTRIES: u64 = 4096;

/// By `Type::field` its offset, or a static one's address. By `Type` its size.
pub struct Table(FxHashMap<String, u64>);

impl Table {
    pub fn read(library: &Library, remote: &Remote) -> Option<Self> {
        let value = |name: &str| remote.u64(library.address(&format!("gHotSpotVM{name}"))?, 0);
        let entries = |list: &str| {
            let (first, stride) =
                (value(&format!("{list}s"))?, value(&format!("{list}EntryArrayStride"))?);
            let name = value(&format!("{list}EntryTypeNameOffset"))?;
            let all = (0..MAX_ENTRIES).map(move |it| first.wrapping_add(it.wrapping_mul(stride)));
            Some(all.map_while(move |entry| Some((entry, remote.c_string(entry, name)?))))
        };
        let [field, is_static, offset, address] = ["FieldName", "IsStatic", "Offset", "Address"]
            .map(|it| value(&format!("StructEntry{it}Offset")));
        let (size, mut table) = (value("TypeEntrySizeOffset")?, FxHashMap::default());
        for (entry, owner) in entries("Struct")? {
            let at = if remote.u32(entry, is_static?)? == 0 { offset? } else { address? };
            table.insert(
                format!("{owner}::{}", remote.c_string(entry, field?)?),
                remote.u64(entry, at)?,
            );
        }
        for (entry, name) in entries("Type")? {
            table.insert(name, remote.u64(entry, size)?);
        }
        Some(Self(table))
    }

    pub fn version(&self, remote: &Remote) -> Option<u32> {
        remote.u32(self.get("Abstract_VM_Version::_vm_major_version")?, 0)
    }

    pub fn get(&self, name: &str) -> Option<u64> {
        self.0.get(name).copied()
    }
}

/// Where a compiled method's parts are.
pub enum Parts {
    /// Up to 21 all are in its blob, and some fields are addresses.
    Inside { code: u64, code_end: u64, scopes: u64, pcs_end: u64, metadata: u64 },
    /// Later two blocks are apart, and all fields are offsets.
    Apart { code: u64, code_end: u64, scopes: u64, fixed: u64, changing: u64, metadata: u64 },
}

/// Where the list of the code cache's heaps is, and the fields of that list and of a heap.
#[derive(Default)]
pub struct HeapList {
    pub address: u64,
    pub length: u64,
    pub data: u64,
    pub low: u64,
    pub high: u64,
    pub map: u64,
    pub shift: u64,
}

pub struct Layout {
    pub version: u32,
    pub heaps: HeapList,
    pub block_used: u64,
    pub block_size: u64,
    pub blob_name: u64,
    pub frame_words: u64,
    pub built_at: u64,
    pub parts: Parts,
    pub method: u64,
    pub compile_id: u64,
    pub pcs: u64,
    pub pc_size: u64,
    pub pc_scope: u64,
    pub deoptimizers: [u64; 2],
    pub original_pc: u64,
    pub constant_method: u64,
    pub constant_method_size: u64,
    pub method_flags: u64,
    pub code_size: u64,
    pub name_index: u64,
    pub pool: u64,
    pub pool_size: u64,
    pub pool_class: u64,
    pub file_index: u64,
    pub class_name: u64,
    pub symbol_length: u64,
    pub symbol_body: u64,
}

impl Layout {
    pub fn new(table: &Table, version: u32) -> Option<Self> {
        let get = |name| table.get(name);
        let either = |old, new| get(old).or(get(new));
        let within = |outer, inner| get(outer)?.checked_add(get(inner)?);
        let parts = match get("CodeBlob::_code_begin") {
            Some(code) => Parts::Inside {
                code,
                code_end: get("CodeBlob::_code_end")?,
                scopes: get("CompiledMethod::_scopes_data_begin")?,
                pcs_end: get("nmethod::_dependencies_offset")?,
                metadata: get("nmethod::_metadata_offset")?,
            },
            None => Parts::Apart {
                code: get("CodeBlob::_code_offset")?,
                code_end: get("CodeBlob::_data_offset")?,
                scopes: get("nmethod::_scopes_data_offset")?,
                fixed: get("nmethod::_immutable_data")?,
                changing: get("CodeBlob::_mutable_data")?,
                metadata: get("CodeBlob::_relocation_size")?,
            },
        };
        Some(Self {
            version,
            heaps: HeapList {
                address: get("CodeCache::_heaps")?,
                length: get("GrowableArrayBase::_len")?,
                data: get("GrowableArray<int>::_data")?,
                low: within("CodeHeap::_memory", "VirtualSpace::_low_boundary")?,
                high: within("CodeHeap::_memory", "VirtualSpace::_high_boundary")?,
                map: within("CodeHeap::_segmap", "VirtualSpace::_low_boundary")?,
                shift: get("CodeHeap::_log2_segment_size")?,
            },
            block_used: get("HeapBlock::Header::_used")?,
            block_size: get("HeapBlock")?,
            blob_name: get("CodeBlob::_name")?,
            frame_words: get("CodeBlob::_frame_size")?,
            built_at: get("CodeBlob::_frame_complete_offset")?,
            parts,
            method: either("CompiledMethod::_method", "nmethod::_method")?,
            compile_id: get("nmethod::_compile_id")?,
            pcs: get("nmethod::_scopes_pcs_offset")?,
            pc_size: get("PcDesc").filter(|&it| it >= 8)?,
            pc_scope: get("PcDesc::_scope_decode_offset")?,
            deoptimizers: [
                either("CompiledMethod::_deopt_handler_begin", "nmethod::_deopt_handler_offset")?,
                either(
                    "CompiledMethod::_deopt_mh_handler_begin",
                    "nmethod::_deopt_mh_handler_offset",
                )?,
            ],
            original_pc: get("nmethod::_orig_pc_offset")?,
            constant_method: get("Method::_constMethod")?,
            constant_method_size: get("ConstMethod")?,
            method_flags: either("ConstMethod::_flags", "ConstMethod::_flags._flags")?,
            code_size: get("ConstMethod::_code_size")?,
            name_index: get("ConstMethod::_name_index")?,
            pool: get("ConstMethod::_constants")?,
            pool_size: get("ConstantPool")?,
            pool_class: get("ConstantPool::_pool_holder")?,
            file_index: get("ConstantPool::_source_file_name_index")?,
            class_name: get("Klass::_name")?,
            symbol_length: get("Symbol::_length")?,
            symbol_body: get("Symbol::_body")?,
        })
    }
}
