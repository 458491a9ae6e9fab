# Sourced by the scripts beside it. Tools and build products go outside the checkout, where clones share them.
cd "$(dirname "${BASH_SOURCE[0]}")/.."
cache="${XDG_CACHE_HOME:-$HOME/.cache}/cubegate"
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$cache/target}"
export PATH="$cache/venv/bin:$PATH:$HOME/.cargo/bin:/usr/sbin"
export PYTHONDONTWRITEBYTECODE=1

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)

# require PACKAGE COMMAND…: installs the Debian package unless the command succeeds.
require() {
  local package=$1
  shift
  "$@" >/dev/null 2>&1 && return
  if ! command -v apt-get >/dev/null; then
    echo "'$*' fails. Install what Debian calls $package, and try again." >&2
    exit 1
  fi
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$package"
}

command -v cargo >/dev/null || { echo "Install Rust first: https://rustup.rs" >&2; exit 1; }
cargo fmt --version >/dev/null 2>&1 || rustup component add rustfmt
cargo clippy --version >/dev/null 2>&1 || rustup component add clippy
require build-essential cc --version
require default-jdk-headless javac -version
require python3-venv python3 -c 'import ensurepip'
require zookeeper test -f /usr/share/java/zookeeper.jar
require mariadb-client mariadb --no-defaults --version
# Unlike mariadb-server, this package has no service.
require mariadb-server-core mariadbd --no-defaults --version
require libmariadb-java test -f /usr/share/java/mariadb-java-client.jar
require tzdata test -f /usr/share/zoneinfo/Europe/Berlin
require openssl openssl version
require pkg-config pkg-config --version
require libssl-dev pkg-config openssl
require chromium chromium --version
require npm npm --version

# unpack PACKAGE: for a server whose installation would start a service.
unpack() {
  [ -x "$cache/$1/usr/sbin/$1" ] && return
  if ! command -v apt-get >/dev/null; then
    echo "The tests need what Debian calls $1. Unpack it into $cache/$1, and try again." >&2
    exit 1
  fi
  "${as_root[@]}" apt-get update -qq
  mkdir -p "$cache"
  download=$(mktemp -d "$cache/$1.XXXXXX")
  (cd "$download" && apt-get download -qq "$1" && dpkg -x "$1"_*.deb files)
  rm -rf "${cache:?}/$1"
  mv "$download/files" "$cache/$1"
  rm -r "$download"
}
unpack slapd
unpack pgbouncer
has_library() { ldconfig -p | grep -F "$1"; }
# The package of libldap has its version in its name. This one depends on it, and on libsasl2.
require ldap-utils ldapsearch -VV
require libltdl7 has_library libltdl.so.7
require libwrap0 has_library libwrap.so.0
require libevent-dev pkg-config libevent
require libc-ares-dev pkg-config libcares

# Installing PostgreSQL would start a service too.
if ! compgen -G '/usr/lib/postgresql/*/bin/postgres' >/dev/null && [ ! -d "$cache/postgresql" ]; then
  if ! command -v apt-get >/dev/null; then
    echo "The tests need PostgreSQL. Unpack Debian's server and client into $cache/postgresql, and try again." >&2
    exit 1
  fi
  "${as_root[@]}" apt-get update -qq
  version=$(apt-cache depends postgresql | sed -n 's/.*Depends: postgresql-\([0-9]*\)$/\1/p')
  packages=("postgresql-$version" "postgresql-client-$version")
  # LLVM is only for compiling queries, which the tests turn off.
  for library in $(apt-cache depends "${packages[@]}" | awk '/Depends: lib/ && !/llvm/ { print $2 }'); do
    require "$library" test "$(dpkg-query -W -f '${db:Status-Status}' "$library" 2>/dev/null)" = installed
  done
  download=$(mktemp -d "$cache/postgresql.XXXXXX")
  (cd "$download" && apt-get download -qq "${packages[@]}" && for it in *.deb; do dpkg -x "$it" files; done)
  mv "$download/files" "$cache/postgresql"
  rm -r "$download"
fi

# from_conda_forge FOLDER PROGRAM PACKAGE: for what Debian does not have.
from_conda_forge() {
  [ -x "$cache/$1/bin/$2" ] && return
  if ! command -v micromamba >/dev/null; then
    echo "The tests need $3. Install micromamba (https://mamba.readthedocs.io), which then fetches it from" \
      "conda-forge, or install it yourself and link its folder to $cache/$1. Then try again." >&2
    exit 1
  fi
  micromamba create -y -q -p "$cache/$1" --override-channels -c conda-forge "$3"
}
from_conda_forge mysql9 mysql 'mysql-client=9'
from_conda_forge seaweedfs weed "seaweedfs>=4"

if ! cmp -s tests/requirements.txt "$cache/venv/requirements.txt"; then
  [ -x "$cache/venv/bin/pip" ] || python3 -m venv "$cache/venv"
  "$cache/venv/bin/pip" install --quiet --disable-pip-version-check -r tests/requirements.txt
  cp tests/requirements.txt "$cache/venv/requirements.txt"
fi
