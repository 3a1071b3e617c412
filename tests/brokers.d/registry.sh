# shellcheck shell=bash disable=SC2154
# A schema registry for tests/brokers, and a Python with Confluent's serializers as its other client.
# The registry is Apicurio, which has Confluent's API. It keeps its schemas in memory, so it has no
# `stop` and `start`.

apicurio_version=2.3.1.Final
quarkus_version=2.7.6.Final
apicurio_home=$cache/apicurio-$apicurio_version
python_requirements=$here/peers/confluent/requirements.txt
python_home=$cache/confluent-python-$(cksum <"$python_requirements" | cut -d ' ' -f 1)

# Waits for a fetch that is in progress, and tries again if that one failed.
registry_fetch() {
    need java "Java 17 or later"
    [[ ! -d $apicurio_home || ! -e $python_home/.complete ]] || return 0
    need python3 "Python 3.11 or later"
    mkdir -p "$cache"
    {
        # macOS has no flock command. The lock lasts until this block closes the file.
        python3 -c 'import fcntl; fcntl.flock(9, fcntl.LOCK_EX)'
        python_fetch
        apicurio_fetch
    } 9>"$cache/registry.lock"
}

python_fetch() {
    # A virtual environment cannot be moved, so a marker says that it is complete.
    [[ ! -e $python_home/.complete ]] || return 0
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "python3 is too old: install Python 3.11 or later"
    echo "Fetching Confluent's Python client into $python_home" >&2
    python3 -m venv --clear "$python_home" >&2 || fail "python3 could not make a virtual environment"
    # Most of the modules are never imported, so Python compiles the others on first use.
    "$python_home/bin/python" -m pip install -q --disable-pip-version-check --no-compile --no-deps \
        --only-binary :all: -r "$python_requirements" >&2 || fail "pip could not fetch Confluent's Python client"
    touch "$python_home/.complete"
}

apicurio_fetch() {
    [[ ! -d $apicurio_home ]] || return 0
    need mvn Maven
    echo "Building Apicurio Registry $apicurio_version into $apicurio_home" >&2
    local partial=$apicurio_home.partial
    rm -rf "$partial"
    cp -R "$here/brokers.d/registry" "$partial"
    # settings.xml keeps Maven from the third-party repositories that Apicurio's POMs name.
    # The goals are those of `package` without its tests, whose plugins would be fetched for nothing.
    MAVEN_OPTS="-XX:TieredStopAtLevel=1 -XX:+UseSerialGC ${MAVEN_OPTS:-}" \
        mvn -B --no-transfer-progress -gs "$partial/settings.xml" -f "$partial/pom.xml" \
        "-Dapicurio.version=$apicurio_version" "-Dquarkus.version=$quarkus_version" \
        resources:resources compiler:compile jar:jar \
        "io.quarkus:quarkus-maven-plugin:$quarkus_version:build" >"$partial/build.log" 2>&1 || {
        tail -n 40 "$partial/build.log" >&2
        fail "Maven could not build the schema registry; the end of $partial/build.log is above"
    }
    mv "$partial/target" "$apicurio_home"
    rm -rf "$partial"
}

registry_up() {
    (($# == 0)) || usage
    registry_fetch
    create
    # The temporary folder also puts $dir on the command line, where `running` looks for it.
    nohup java -Xmx384m -XX:TieredStopAtLevel=1 -XX:+UseSerialGC "-Djava.io.tmpdir=$dir" \
        -Dquarkus.http.host=127.0.0.1 "-Dquarkus.http.port=$port" -jar "$apicurio_home/registry-1-runner.jar" \
        </dev/null >"$dir/registry.log" 2>&1 &
    echo $! >"$dir/registry.pid"
    await_line $! "$dir/registry.log" 'Listening on'
    publish "ALO_REGISTRY=http://127.0.0.1:$port/apis/ccompat/v6" "ALO_PYTHON=$python_home/bin/python"
}
