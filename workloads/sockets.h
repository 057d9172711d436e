// Sockets on loopback, for the workloads.
#pragma once

#include <arpa/inet.h>
#include <err.h>
#include <sys/socket.h>

#include "truth.h"

static inline struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static inline int port_of(int socket)
{
    struct sockaddr_in6 address = {0};
    socklen_t size = sizeof address;

    getsockname(socket, (struct sockaddr *)&address, &size);
    return ntohs(address.sin6_port);
}

// On a free port. A datagram socket is only bound.
static inline int listener(int type, int backlog)
{
    struct sockaddr_in address = loopback(0);
    int own = socket(AF_INET, type, 0);

    if (bind(own, (struct sockaddr *)&address, sizeof address)) {
        err(1, "bind");
    }
    listen(own, backlog);
    return own;
}

static inline int dial(int type, int port)
{
    struct sockaddr_in address = loopback(port);
    int own = socket(AF_INET, type, 0);

    if (connect(own, (struct sockaddr *)&address, sizeof address)) {
        err(1, "connect");
    }
    return own;
}
