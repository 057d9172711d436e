#!/bin/sh
# mariadb-load.sh [SECONDS]: a MariaDB of its own in the current folder, with no network, under
# sysbench. Point selects go through the query cache, which has one lock.
set -eu
data=$PWD/mariadb
socket=$data/socket
mkdir "$data"
mariadbd --no-defaults --user="$(id -un)" --datadir="$data" --socket="$socket" --skip-networking \
    --skip-grant-tables --query-cache-type=1 --query-cache-size=64M 2>"$data/log" &
trap 'kill $! && wait' EXIT
until mariadb --no-defaults --socket="$socket" -e 'CREATE DATABASE sbtest' 2>/dev/null; do
    kill -0 $!
    sleep 0.1
done
load="sysbench oltp_point_select --mysql-socket=$socket --table-size=10000 --db-ps-mode=disable"
$load prepare >/dev/null
$load --threads=32 --time="${1:-2}" run | grep queries:
