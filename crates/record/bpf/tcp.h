// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Tells when TCP itself, and not the peer, has kept a thread asleep on a socket.
#pragma once

#include "kernel_io.h"
#include "tasks.h"

// Linux delays an ACK by 40 ms, and other systems by more. A retransmission seldom comes sooner.
#define LEAST_DELAY_NS 20000000
// A timer fires within this many ticks of its time.
#define TIMER_SLACK 2

// Less than a packet is unsent, though there is room, and a small packet is not yet acknowledged.
static __always_inline bool is_held_by_nagle(u64 sock)
{
    u32 next = WORD(sock, tcp_sock, snd_nxt);
    u32 unsent = (u32)WORD(sock, tcp_sock, write_seq) - next;

    if (!unsent || unsent >= (u32)WORD(sock, tcp_sock, mss_cache))
        return false;

    u32 acknowledged = WORD(sock, tcp_sock, snd_una);

    return (s32)((u32)WORD(sock, tcp_sock, snd_sml) - acknowledged) > 0 &&
           next - acknowledged + unsent <= (u32)WORD(sock, tcp_sock, snd_wnd) &&
           !BPF_CORE_READ_BITFIELD_PROBED((struct tcp_sock *)sock, nonagle);
}

static __always_inline void watch_tcp(struct thread_state *thread, u64 sock, u64 time)
{
    u8 state = WORD(sock, sock_common, skc_state);

    if ((u16)WORD(sock, sock, sk_protocol) != IPPROTO_TCP || state == TCP_LISTEN)
        return;
    thread->tcp.connects = state == TCP_SYN_SENT;
    thread->tcp.since = time;
    thread->tcp.jiffies = bpf_jiffies64();
    thread->tcp.retransmissions = WORD(sock, tcp_sock, total_retrans);
    thread->tcp.written = WORD(sock, tcp_sock, write_seq);
    thread->tcp.suspicion = DELAY_NONE;
    if (is_held_by_nagle(sock)) {
        thread->tcp.suspicion = DELAY_OWN_NAGLE;
    } else if (thread->tcp.written != (u32)WORD(sock, tcp_sock, snd_nxt)) {
        // With more to send, what is sent later does not show how long a loss has held it up.
        return;
    } else if (WORD(sock, inet_connection_sock, icsk_ack.pending) & ICSK_ACK_TIMER) {
        thread->tcp.suspicion = DELAY_PEERS_NAGLE;
        thread->tcp.ack_due = WORD(sock, inet_connection_sock, icsk_delack_timer.expires);
    }
    thread->tcp.sock = sock;
}

// The sleeper's system call keeps its socket alive.
static __always_inline void report_tcp_delay(struct thread_state *thread, u64 time)
{
    u64 sock = thread->tcp.sock;
    u64 slept_ns = time - thread->tcp.since;

    thread->tcp.sock = 0;
    // What another thread has written meanwhile is not what this one waits for.
    if (slept_ns < LEAST_DELAY_NS || thread->tcp.written != (u32)WORD(sock, tcp_sock, write_seq))
        return;

    // TCP keeps its times in ticks. These count from the start of the sleep.
    u32 slept = (u32)bpf_jiffies64() - thread->tcp.jiffies;
    u32 last_sent = (u32)WORD(sock, tcp_sock, lsndtime) - thread->tcp.jiffies;
    u64 tick_ns = slept_ns / (slept ?: 1);
    u32 delay = last_sent;
    struct tcp_delay_message message = {
        .header = {.time = time, .kind = MESSAGE_TCP_DELAY, .thread = thread->id},
        .delay = thread->tcp.suspicion,
    };

    if ((u32)WORD(sock, tcp_sock, total_retrans) != thread->tcp.retransmissions) {
        message.delay = DELAY_RETRANSMISSION;
        // A handshake that is repeated has sent no data.
        delay = thread->tcp.connects ? slept : last_sent;
    } else if (message.delay == DELAY_PEERS_NAGLE) {
        // The rest of the peer's data must have come in answer to the ACK.
        u64 round_trip_ns = (u64)((u32)WORD(sock, tcp_sock, srtt_us) >> 3) * 1000;

        delay = thread->tcp.ack_due - thread->tcp.jiffies;
        if ((u64)(slept - delay) * tick_ns > TIMER_SLACK * tick_ns + 2 * round_trip_ns)
            return;
    }
    message.ns = delay * tick_ns;
    if (message.delay != DELAY_NONE && delay <= slept && message.ns >= LEAST_DELAY_NS)
        send(own_ring(), &message, sizeof message);
}
