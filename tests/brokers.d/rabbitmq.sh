# shellcheck shell=bash disable=SC2154
# RabbitMQ for tests/brokers. It has four ports: AMQP, AMQPS, epmd and Erlang distribution.

rabbitmq_version=4.2
rabbitmq_home=$cache/rabbitmq-$rabbitmq_version

rabbitmq_fetch() {
    # A conda environment cannot be moved, so a marker says that it is complete.
    [[ ! -e $rabbitmq_home/.complete ]] || return 0
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) ||
        fail "RabbitMQ 4 comes from conda-forge: install micromamba, mamba or conda"
    echo "Fetching RabbitMQ $rabbitmq_version into $rabbitmq_home" >&2
    rm -rf "$rabbitmq_home"
    "$conda" create -q -y -p "$rabbitmq_home" --override-channels -c conda-forge \
        "rabbitmq-server=$rabbitmq_version" >&2 || fail "$conda could not fetch RabbitMQ"
    touch "$rabbitmq_home/.complete"
}

# Points every file and socket of the server and of rabbitmqctl at this broker's own.
rabbitmq_environment() {
    port=$(<"$dir/port")
    export PATH=$rabbitmq_home/bin:$PATH HOME=$dir LANG=C.UTF-8 LC_ALL=C.UTF-8 \
        ERL_EPMD_ADDRESS=127.0.0.1 ERL_EPMD_PORT=$((port + 2)) RABBITMQ_DIST_PORT=$((port + 3)) \
        ERL_AFLAGS='-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}' \
        ERL_CRASH_DUMP=$dir/erl_crash.dump RABBITMQ_NODENAME=alo@localhost \
        RABBITMQ_CONFIG_FILE=$dir/rabbitmq.conf RABBITMQ_CONF_ENV_FILE=$dir/env.conf \
        RABBITMQ_ADVANCED_CONFIG_FILE=$dir/advanced.config RABBITMQ_MNESIA_BASE=$dir/data \
        RABBITMQ_LOG_BASE=$dir/log RABBITMQ_ENABLED_PLUGINS_FILE=$dir/plugins RABBITMQ_PID_FILE=$dir/beam.pid
    # Idle schedulers spin by default, on cores that the tests need.
    ERL_AFLAGS+=' +sbwt none +sbwtdcpu none +sbwtdio none'
}

rabbitmq_up() {
    rabbitmq_fetch
    create
    make_certificates
    cat >"$dir/rabbitmq.conf" <<END
listeners.tcp.1 = 127.0.0.1:$port
listeners.ssl.1 = 127.0.0.1:$((port + 1))
distribution.listener.interface = 127.0.0.1
ssl_options.cacertfile = $dir/ca.pem
ssl_options.certfile = $dir/server.pem
ssl_options.keyfile = $dir/server.key
ssl_options.verify = verify_none
ssl_options.fail_if_no_peer_cert = false
log.console = true
log.file = false
END
    echo '[].' >"$dir/plugins"
    # Consumer timeouts are checked on this tick, which is a minute by default.
    echo '[{rabbit,[{channel_tick_interval,500}]}].' >"$dir/advanced.config"
    rabbitmq_start
    publish "ALO_AMQP=amqp://127.0.0.1:$port/%2f" "ALO_AMQPS=amqps://localhost:$((port + 1))/%2f" \
        "ALO_AMQPS_CA=$dir/ca.pem" "ALO_AMQP_DIR=$dir"
}

rabbitmq_start() {
    ! running "$dir/beam.pid" || return 0
    rabbitmq_environment
    if ! running "$dir/epmd.pid"; then
        # The link puts this folder on epmd's command line, where `running` looks for it.
        ln -sf "$rabbitmq_home"/lib/erlang/erts-*/bin/epmd "$dir/epmd"
        nohup "$dir/epmd" -address 127.0.0.1 -port "$ERL_EPMD_PORT" </dev/null >"$dir/epmd.log" 2>&1 &
        echo $! >"$dir/epmd.pid"
    fi
    : >"$dir/server.log"
    nohup "$rabbitmq_home/lib/rabbitmq/sbin/rabbitmq-server" </dev/null >>"$dir/server.log" 2>&1 &
    await_line $! "$dir/server.log" 'Server startup complete'
}

rabbitmq_stop() {
    end_process TERM "$dir/beam.pid"
}

rabbitmq_kill() {
    end_process KILL "$dir/beam.pid"
}

rabbitmq_ctl() {
    rabbitmq_environment
    exec "$rabbitmq_home/lib/rabbitmq/sbin/rabbitmqctl" "$@"
}
