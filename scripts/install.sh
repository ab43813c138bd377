# shellcheck shell=bash
# Installs what scripts/demo and scripts/test need, and only what is missing.
# Source it from the root of the checkout.

tools=$PWD/target/tools
venv=$PWD/target/venv
# Debian keeps pgbouncer in /usr/sbin. Nothing in $tools shadows a program of the system's.
export PATH="$venv/bin:$PATH:$HOME/.cargo/bin:/usr/sbin:$tools/usr/bin"

have() { command -v "$1" >/dev/null; }
say() { printf '==> %s\n' "$*" >&2; }
fail() { printf 'error: %s\n' "$*" >&2; exit 1; }

have_postgres() {
  local initdb
  [[ -z ${PGRONDO_PG_BIN:-} ]] || return 0
  for initdb in "$(command -v initdb)" /usr/lib/postgresql/*/bin/initdb /usr/pgsql-*/bin/initdb \
    /opt/homebrew/opt/postgresql*/bin/initdb /usr/local/opt/postgresql*/bin/initdb; do
    if [[ -x $initdb && $("$initdb" --version) =~ [0-9]+ ]] && ((BASH_REMATCH[0] >= 14)); then
      return 0
    fi
  done
  return 1
}

is_missing() {
  case $1 in
    compiler) ! have cc ;;
    postgres) ! have_postgres ;;
    python) ! python3 -c 'import ensurepip' 2>/dev/null ;;
    django6) false ;; # install_django6_packages finds its own Python.
    node) ! have npm ;;
    chromium) ! have chromium && ! have chromium-browser && ! have google-chrome ;;
    *) ! have "$1" ;;
  esac
}

# The packages that provide a need: package_names TOOL NEED
package_names() {
  case $1:$2 in
    apt-get:compiler) echo build-essential ;;
    apt-get:python) echo python3-venv ;;
    apt-get:node) echo nodejs npm ;;
    apt-get:pgrep) echo procps ;;
    dnf:pgrep | *conda:pgrep | *mamba:pgrep) echo procps-ng ;;
    dnf:faketime | brew:faketime) echo libfaketime ;;
    dnf:compiler) echo gcc ;;
    dnf:postgres) echo postgresql-server ;;
    dnf:python) echo python3 ;;
    dnf:node) echo nodejs npm ;;
    dnf:promtool) echo golang-github-prometheus ;;
    brew:postgres) echo postgresql@17 ;;
    *conda:node | *mamba:node) echo nodejs ;;
    *:postgres) echo postgresql ;;
    *:promtool) echo prometheus ;;
    *) echo "$2" ;;
  esac
}

as_root() {
  if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# Prints the package tool that this user can install with, if there is one.
package_tool() {
  local tool
  for tool in apt-get dnf; do
    if have $tool && { ((EUID == 0)) || have sudo; }; then echo $tool; return; fi
  done
  for tool in brew micromamba conda; do
    if have $tool; then echo $tool; return; fi
  done
}

# Prints those of its arguments that are not installed.
missing() {
  local need
  for need in "$@"; do
    if is_missing "$need"; then echo "$need"; fi
  done
}

# Asks for sudo's password now if `install_programs "$@"` will need it, since that may run in the
# background.
ask_for_sudo() {
  if ((EUID != 0)) && [[ -n $(missing "$@") && $(package_tool) =~ apt-get|dnf ]]; then
    say "sudo is needed to install: $(missing "$@" | xargs)"
    sudo -v
  fi
}

install_programs() {
  local needs need tool packages=()
  needs=$(missing "$@" | xargs)
  [[ -n $needs ]] || return 0
  tool=$(package_tool)
  if [[ -z $tool ]]; then
    say "found no package tool to install these with: $needs"
    return 1
  fi
  say "installing with $tool: $needs"
  for need in $needs; do
    # shellcheck disable=SC2207
    [[ $tool:$need == apt-get:promtool ]] || packages+=($(package_names "$tool" "$need"))
  done
  case $tool in
    apt-get)
      as_root apt-get update -q || return
      as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends \
        -o DPkg::Lock::Timeout=300 ${packages[@]+"${packages[@]}"} || return
      [[ $needs != *promtool* ]] || unpack_promtool
      ;;
    dnf) as_root dnf install -qy "${packages[@]}" ;;
    brew) brew install "${packages[@]}" ;;
    *)
      local verb=create
      [[ ! -d $tools/usr/conda-meta ]] || verb=install
      "$tool" $verb -qy -p "$tools/usr" -c conda-forge "${packages[@]}"
      ;;
  esac
}

# Installing Debian's package would also start a Prometheus server, so it is only unpacked.
unpack_promtool() (
  mkdir -p "$tools" && cd "$tools" || exit
  apt-get download -q promtool 2>/dev/null || apt-get download -q prometheus || exit
  dpkg-deb -x prom*.deb . && rm prom*.deb
)

install_rust_prerequisites() {
  have cargo || fail "Rust is not installed; get it from https://rustup.rs"
  install_programs compiler
}

install_python_packages() {
  [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
  cmp -s requirements-dev.txt "$venv/installed.txt" && return
  "$venv/bin/pip" install -q --disable-pip-version-check --no-compile -r requirements-dev.txt
  cp requirements-dev.txt "$venv/installed.txt"
}

# Prints a Python that Django 6 runs on: the system's, else conda-forge's.
newer_python() {
  local python tool
  for python in python3 python3.{14,13,12} "$tools/python/bin/python"; do
    if "$python" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 12))' 2>/dev/null; then
      echo "$python"
      return
    fi
  done
  tool=$(command -v micromamba || command -v conda) ||
    fail "the tests on Django 6 need Python 3.12 or newer, or micromamba to install it with"
  "$tool" create -qy -p "$tools/python" -c conda-forge python=3.12 >&2 || return
  echo "$tools/python/bin/python"
}

install_django6_packages() {
  local python venv6=$venv-django6
  cmp -s requirements-django6.txt "$venv6/installed.txt" && return
  python=$(newer_python)
  "$python" -m venv "$venv6"
  "$venv6/bin/pip" install -q --disable-pip-version-check -r requirements-django6.txt
  cp requirements-django6.txt "$venv6/installed.txt"
}

install_node_packages() {
  local folder
  for folder in sdk/node sdk/node/test/heavy; do
    cmp -s $folder/package-lock.json $folder/node_modules/installed.json && continue
    npm ci --prefix $folder --ignore-scripts --no-audit --no-fund
    cp $folder/package-lock.json $folder/node_modules/installed.json
  done
}
