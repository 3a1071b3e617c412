# shellcheck shell=bash disable=SC2154
# Folders, ports, processes and certificates for tests/brokers. $dir is the broker's folder.

fail() {
    echo "tests/brokers: $*" >&2
    exit 1
}

need() {
    command -v "$1" >/dev/null || fail "$1 is missing: install $2"
}

absolute() {
    if [[ $1 == /* ]]; then echo "${1%/}"; else echo "$PWD/${1%/}"; fi
}

# Makes $dir, sets $port to the first of ten free ports, and undoes both unless `publish` is reached.
create() {
    [[ -z $(ls -A "$dir" 2>/dev/null) ]] || fail "$dir is not empty: run 'tests/brokers down $dir' or choose another"
    mkdir -p "$dir"
    touch "$dir/.alo-broker"
    trap 'destroy "$dir"' EXIT
    reserve_ports port
}

# Records NAME=VALUE pairs as the broker's shell exports, and prints them.
publish() {
    local pair
    for pair; do
        printf "export %s='%s'\n" "${pair%%=*}" "${pair#*=}"
    done >"$dir/env"
    trap - EXIT
    cat "$dir/env"
}

# The data goes too, so a graceful stop would only cost time.
destroy() {
    local file
    for file in "$1"/*.pid; do
        end_process KILL "$file"
    done
    for file in "$1"/*port; do
        [[ ! -e $file ]] || rmdir "$reservations/$(<"$file")" 2>/dev/null || true
    done
    rm -rf "$1"
}

reservations=/tmp/alo-ports-$UID

# reserve_ports NAME: sets the variable NAME, and the file of that name, to the first of ten ports.
# The ports lie below the ephemeral range, and are reserved until `down`, so that neither a client's
# socket nor another test takes one while its broker is stopped.
reserve_ports() {
    local first offset
    mkdir -p "$reservations"
    for _ in {1..200}; do
        first=$((20000 + RANDOM % 1000 * 10))
        for offset in {0..9}; do
            in_use $((first + offset)) && continue 2
        done
        if mkdir "$reservations/$first" 2>/dev/null; then
            echo $first >"$dir/$1"
            printf -v "$1" %s $first
            return
        fi
    done
    fail "found no free ports; if no broker is running, delete $reservations"
}

# Reads the system's socket table: a trial connection would disturb whoever owns the port.
in_use() {
    : "${sockets:=$(ss -Htan 2>/dev/null || netstat -an 2>/dev/null) }"
    [[ $sockets == *[:.]$1[[:space:]]* ]]
}

# Process ids are reused, so a process counts only if its command line names the pid file's folder.
running() {
    [[ -s $1 && $(ps -ww -o args= -p "$(<"$1")" 2>/dev/null) == *"${1%/*}"* ]]
}

# end_process SIGNAL PID_FILE: returns once the process is gone, and kills it after 30 s.
end_process() {
    local deadline=$((SECONDS + 30)) pid
    running "$2" || return 0
    pid=$(<"$2")
    kill "-$1" "$pid" 2>/dev/null || true
    while [[ $(ps -o stat= -p "$pid") == [^Z]* ]]; do
        ((SECONDS < deadline)) || kill -KILL "$pid" 2>/dev/null || true
        sleep 0.1
    done
}

# await_line PID LOG TEXT: waits for a broker to log TEXT. A bad setting makes it exit instead.
await_line() {
    local deadline=$((SECONDS + 180))
    until grep -qs "$3" "$2"; do
        if [[ $(ps -o stat= -p "$1") != [^Z]* ]] || ((SECONDS > deadline)); then
            tail -n 40 "$2" >&2
            fail "the broker in $dir did not start; the end of its log is above"
        fi
        sleep 0.2
    done
}

# Writes ca.pem, and server.key with a server.pem for 127.0.0.1 and localhost that the CA signed.
make_certificates() {
    need openssl openssl
    local new=(openssl req -x509 -days 365 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1)
    {
        "${new[@]}" -subj '/CN=alo test CA' -keyout "$dir/ca.key" -out "$dir/ca.pem" &&
            "${new[@]}" -subj /CN=localhost -keyout "$dir/server.key" -out "$dir/server.pem" \
                -CA "$dir/ca.pem" -CAkey "$dir/ca.key" -addext basicConstraints=critical,CA:FALSE \
                -addext subjectAltName=IP:127.0.0.1,DNS:localhost -addext extendedKeyUsage=serverAuth
    } 2>"$dir/openssl.log" || fail "openssl 3 could not make certificates: $(<"$dir/openssl.log")"
}
