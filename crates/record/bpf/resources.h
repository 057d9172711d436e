// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Describes a file, a pipe, a socket or a file lock once, and gives a print for it afterwards.
//
// A print is a hash of all that the description says, and is worked out anew each time. So a file
// that is renamed, or whose inode is used again, never goes by its old name.
#pragma once

#include "kernel_io.h"

#define PRINTS 4096
#define MAX_PATH_STEPS 64
#define NAME_BYTES 256
#define UNIX_PATH_BYTES 108

// The prints that have been described, each at its remainder. User space has the same table.
u64 described[PRINTS];
const volatile u32 print_slots = PRINTS;

struct draft {
    u64 task;
    // Where the walk up a path is, and where it ends.
    u64 dentry;
    u64 mount;
    u64 root_dentry;
    u64 root_mount;
    u64 hash;
    u64 length;
    struct {
        struct resource_message fields;
        u8 text[PAGE_SIZE + NAME_BYTES];
    } message;
};

struct {
    __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    __uint(max_entries, CONTEXTS);
    __type(key, u32);
    __type(value, struct draft);
} drafts SEC(".maps");

static __always_inline struct draft *own_draft(u32 context)
{
    return bpf_map_lookup_elem(&drafts, &context);
}

static __always_inline u64 mix(u64 hash, u64 word)
{
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

static __always_inline u64 print_of(u64 hash)
{
    return mix(hash, 1) | 1ULL << 63;
}

static __always_inline bool is_described(u64 print)
{
    return described[print % PRINTS] == print;
}

static __always_inline struct resource_message *start_draft(struct draft *draft, u64 task,
                                                            enum resource_kind kind, u64 time)
{
    draft->task = task;
    draft->length = 0;
    draft->message.fields =
        (struct resource_message){.header = {.time = time, .kind = MESSAGE_RESOURCE}, .kind = kind};
    return &draft->message.fields;
}

// Returns the print, or 0 if the ring is full.
static __always_inline u64 send_draft(struct draft *draft, u64 print)
{
    void *ring = own_ring();

    if (!has_room(ring, 3))
        return 0;

    // Read last, since Linux 6.1 forgets the bounds of a value that is kept over a call.
    u64 length = *(volatile u64 *)&draft->length;

    draft->message.fields.print = print;
    if (length > sizeof draft->message.text ||
        !send(ring, &draft->message, sizeof(struct resource_message) + length))
        return 0;
    described[print % PRINTS] = print;
    return print;
}

// Goes up one folder or one mount. Returns 0 at the end.
__noinline int step_up(u32 context, u32 copies)
{
    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;

    u64 dentry = draft->dentry;
    u64 length = draft->length;

    draft->message.fields.is_whole =
        dentry == draft->root_dentry && draft->mount == draft->root_mount;
    if (draft->message.fields.is_whole || !dentry)
        return 0;
    if (dentry == WORD(draft->mount, vfsmount, mnt_root)) {
        u64 mount = draft->mount - OFFSET(mount, mnt);
        u64 parent = WORD(mount, mount, mnt_parent);

        draft->dentry = WORD(mount, mount, mnt_mountpoint);
        draft->mount = parent + OFFSET(mount, mnt);
        return parent != mount;
    }
    draft->dentry = WORD(dentry, dentry, d_parent);
    draft->hash = mix(mix(draft->hash, dentry), WORD(dentry, dentry, d_name.hash_len));
    if (copies) {
        barrier_var(length);
        if (length > PAGE_SIZE)
            return 0;

        long copied = bpf_probe_read_kernel_str(draft->message.text + length, NAME_BYTES,
                                                (void *)WORD(dentry, dentry, d_name.name));

        draft->length += copied > 0 ? copied : 0;
    }
    return draft->dentry != dentry;
}

// Returns a hash of the path, as the draft's task sees it.
__noinline u64 walk_path(u32 context, u64 path, u32 copies)
{
    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;

    u64 fs = WORD(draft->task, task_struct, fs);
    u64 dentry = WORD(path, path, dentry);

    draft->dentry = dentry;
    draft->mount = WORD(path, path, mnt);
    draft->root_dentry = WORD(fs, fs_struct, root.dentry);
    draft->root_mount = WORD(fs, fs_struct, root.mnt);
    draft->length = 0;
    draft->message.fields.is_deleted =
        !WORD(dentry, dentry, d_hash.pprev) && WORD(dentry, dentry, d_parent) != dentry;
    draft->hash = draft->message.fields.is_deleted;
    for (int step = 0; step < MAX_PATH_STEPS && step_up(context, copies); step++) {
    }
    return mix(draft->hash, draft->message.fields.is_whole);
}

// Finishes a draft that has a path. With `is_mapped`, the file is a mapping's.
__noinline u64 describe_file(u32 context, u64 file, u32 is_mapped)
{
    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;

    struct resource_message *fields = &draft->message.fields;
    u64 inode = WORD(file, file, f_inode);
    u64 path = file + OFFSET(file, f_path);
    u64 hash = walk_path(context, path, false);

    if (is_mapped && !fields->is_whole && bpf_core_field_exists(struct backing_file, user_path)) {
        u64 other = walk_path(context, file + OFFSET(backing_file, user_path), false);

        if (fields->is_whole) {
            path = file + OFFSET(backing_file, user_path);
            hash = other;
        }
    }
    fields->inode = WORD(inode, inode, i_ino);

    u64 what = mix(mix(mix(inode, fields->inode), fields->start), fields->end);
    u64 print = print_of(mix(mix(what, fields->kind << 1 | fields->has_range), hash));

    if (is_described(print))
        return print;
    fields->device = WORD(WORD(inode, inode, i_sb), super_block, s_dev);
    // It may have been renamed between the walks, or in the midst of the copy.
    if (walk_path(context, path, true) != hash)
        return 0;

    u64 length = draft->length;

    if (walk_path(context, path, false) != hash)
        return 0;
    draft->length = length;
    return send_draft(draft, print);
}

static __always_inline u64 describe_pipe(u32 context, u64 task, u64 file, u64 time)
{
    u64 dentry = WORD(file, file, f_path.dentry);
    u64 number = WORD(WORD(file, file, f_inode), inode, i_ino);
    u64 print = print_of(mix(dentry, number));
    bool has_name = WORD(dentry, dentry, d_parent) != dentry;

    if (!has_name && is_described(print))
        return print;

    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;
    start_draft(draft, task, RESOURCE_PIPE, time)->inode = number;
    return has_name ? describe_file(context, file, false) : send_draft(draft, print);
}

static __always_inline u64 inode_of_sock(u64 sock)
{
    return WORD(WORD(WORD(WORD(sock, sock, sk_socket), socket, file), file, f_inode), inode, i_ino);
}

// `wanted` is the address in user memory that it is connecting to, or 0.
static __always_inline u64 describe_unix(u32 context, u64 sock, u64 wanted, u64 time)
{
    u64 peer = WORD(sock, unix_sock, peer);
    u64 peers_inode = peer ? inode_of_sock(peer) : 0;
    u64 print = print_of(mix(mix(mix(inode_of_sock(sock), peer), peers_inode), wanted ? time : 0));

    if (is_described(print))
        return print;

    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;

    struct resource_message *fields = start_draft(draft, 0, RESOURCE_SOCKET, time);
    u64 address = WORD(peer, unix_sock, addr);

    fields->family = AF_UNIX;
    fields->inode = peers_inode;
    if (wanted) {
        long copied = bpf_probe_read_user_str(draft->message.text, UNIX_PATH_BYTES,
                                              (void *)(wanted + sizeof(u16)));

        return (draft->length = copied > 1 ? copied : 0) ? send_draft(draft, print) : 0;
    }
    if (!address) {
        address = WORD(sock, unix_sock, addr);
        fields->is_own_text = true;
        fields->is_accepted = address && peer;
    }

    u64 length = (u32)WORD(address, unix_address, len) - sizeof(u16);

    barrier_var(length);
    if (length <= UNIX_PATH_BYTES &&
        !bpf_probe_read_kernel(draft->message.text, length,
                               (void *)(address + OFFSET(unix_address, name) + sizeof(u16))))
        draft->length = length;
    return send_draft(draft, print);
}

static __always_inline u64 describe_inet(u32 context, u64 sock, u16 family, u64 time)
{
    u64 pair = WORD(sock, sock_common, skc_addrpair);
    u32 ports = WORD(sock, sock_common, skc_portpair);
    u16 protocol = WORD(sock, sock, sk_protocol);
    u64 peer[2] = {(u32)pair};
    u64 local[2] = {pair >> 32};

    if (family == AF_INET6 && bpf_core_field_exists(struct sock_common, skc_v6_daddr)) {
        for (u64 half = 0; half < 2; half++) {
            peer[half] = WORD(sock + half * 8, sock_common, skc_v6_daddr);
            local[half] = WORD(sock + half * 8, sock_common, skc_v6_rcv_saddr);
        }
    }

    u64 hash = mix(mix((u64)family << 48 | (u64)protocol << 32 | ports, peer[0]), peer[1]);
    u64 print = print_of(mix(mix(hash, local[0]), local[1]));

    if (is_described(print))
        return print;

    struct draft *draft = own_draft(context);

    if (!draft)
        return 0;

    struct resource_message *fields = start_draft(draft, 0, RESOURCE_SOCKET, time);

    fields->family = family;
    fields->protocol = protocol;
    fields->peer_port = __builtin_bswap16(ports);
    fields->local_port = ports >> 16;
    __builtin_memcpy(fields->peer, peer, sizeof peer);
    __builtin_memcpy(fields->local, local, sizeof local);
    // A connection starts as a copy of its listener.
    fields->is_accepted = fields->peer_port && (u32)WORD(sock, sock, sk_max_ack_backlog);
    return send_draft(draft, print);
}

// Takes the socket's `struct sock`. Returns 0 for a family that has no peers to name.
__noinline u64 describe_socket(u32 context, u64 sock, u64 wanted, u64 time)
{
    u16 family = WORD(sock, sock_common, skc_family);

    if (family == AF_UNIX)
        return describe_unix(context, sock, wanted, time);
    return family == AF_INET || family == AF_INET6 ? describe_inet(context, sock, family, time) : 0;
}
