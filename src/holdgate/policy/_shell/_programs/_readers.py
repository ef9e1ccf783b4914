"""Programs that only read, and the flags with which that holds. `ProgramSpec` explains the notation.

A row admits any flag (`*`) only if no flag of the GNU, BSD or BusyBox program writes or runs anything. It then lists
just the flags that take a value, so that a value is not mistaken for a file.
"""

from holdgate.policy._shell._programs._spec import PROCESSES, SERVICE
from holdgate.policy._shell._programs._spec import ProgramSpec as P

_TEXT, _NAMES, _NONE = "text...", "name...", ""
_PATTERN = "text file..."
_GREP = (
    "* -eABCmdD= -f=file --regexp= --file=file --include=file --exclude= --exclude-dir= --exclude-from=file"
    " --max-count= --context= --after-context= --before-context= --label= --color=? --colour=? --binary-files="
)
_ZIPPER = "-cdfklqtvn# --stdout --to-stdout --decompress --uncompress --keep --list --test --quiet --verbose --force"
_DOCKER_LIST = "-aqsl -fn= --all --quiet --size --latest --no-trunc --digests --filter= --format= --last="

READERS = {
    # The shell's own.
    "echo, true, false, :, pwd, dirs, exit, return, break, continue, shift, type, times, help": P("*", _TEXT),
    "wait": P("", _TEXT),
    "jobs": P("-lprs", _TEXT),
    "history": P("", "text", when={"-w -a": "written"}),
    "umask": P("-Sp", _NONE),
    "ulimit": P("-aSHcdefilmnpqrstuvx", _NONE),
    "shopt": P("-pq", _TEXT),
    "hash": P("-lt", _TEXT),
    # Wrappers. What they start is judged by itself.
    "timeout, gtimeout": P("-v -ks= --kill-after= --signal= --foreground --preserve-status --verbose", "text command"),
    "time": P("-pvlaq -f= -o=written --portability --verbose --format= --output=written --append", "command"),
    "nice": P("-# -n= --adjustment=", "command"),
    "stdbuf": P("-ioe= --input= --output= --error=", "command"),
    "command": P("-pvV", "command"),
    "builtin, noglob": P("", "command"),
    # Text that names no file.
    "basename, dirname, seq, expr, tr, yes, sleep, factor, numfmt, cal, ncal, printenv, getconf, locale": P("*", _TEXT),
    "whoami, id, groups, logname, uname, arch, nproc, uptime, tty, users, who, w, pinky, hostid": P("*", _TEXT),
    "which, whereis, free, lscpu, lsblk, lsmod, lsusb, lsb_release, sw_vers, vm_stat, vmstat, iostat": P("*", _TEXT),
    "last, findmnt": P("*", _TEXT),
    "ps, pgrep, pidof, pstree, netstat, ipcs": P("*", _TEXT, needs=PROCESSES),
    "getent passwd, getent group": P("", _TEXT),
    "hostname": P("-sfdiIaA --short --fqdn --long --domain --ip-address --all-ip-addresses", _NONE),
    "date": P(
        "-uR -d= -I=? -r=name -f=file -v= --utc --universal --date= --iso-8601=? --rfc-3339= --rfc-email"
        " --reference=name",
        "text",
    ),
    "top": P("-bcHiS1 -ndpuUol= -w=?", _NONE, requires="-b -l", needs=PROCESSES),
    "lsof": P("-nPtalRUw -i=? -s=? -pucd=", _NAMES, needs=PROCESSES),
    "ss": P("-tulnpaxwesmoiH46 --tcp --udp --listening --numeric --processes --all --summary", _TEXT, needs=PROCESSES),
    "mount": P("-lv -t=", _NONE),
    "ifconfig": P("-as", "text"),
    "ip addr, ip a, ip address, ip link, ip route, ip r, ip neigh": P("", _NONE),
    "ip addr show, ip address show, ip link show, ip route show, ip route list": P("", _TEXT),
    "crontab": P("-l -u=", _NONE, requires="-l", destroys="-r", needs=SERVICE),
    "dmesg": P("-THkxtre -l= --ctime --human --level= --color=?", _NONE),
    "whatis, apropos": P("-aerw -s=", _TEXT),
    "man": P("-afkw -s=", _TEXT),
    "tput cols, tput lines, tput colors": P("", _NONE),
    "systemctl status, systemctl is-active, systemctl is-enabled, systemctl list-units, systemctl show": P(
        "-al -ntp= --all --full --no-pager --user --failed --type= --state= --property=", _TEXT
    ),
    "journalctl": P("-efrxkq -b=? -unpoSUt= --no-pager --user --unit= --since= --until= --lines= --output=", _NONE),
    # Names, sizes and dates.
    "ls, dir, vdir": P("* -Iw= --ignore= --hide= --sort= --time-style= --color=?", _NAMES, lists=True),
    "stat": P("* -c= --format= --printf=", _NAMES),
    "du": P("* -dBt= -X=file --max-depth= --exclude= --threshold= --files0-from=file --exclude-from=file", _NAMES),
    "df": P("*", _TEXT),
    "realpath, readlink, namei, getfacl, lsattr, mountpoint": P("*", _NAMES),
    "wc": P("* --files0-from=file", _NAMES),
    "tree": P(
        "-adfilpsughDFqNQrtcUvCnAxJX -LPI= --dirsfirst --filesfirst --noreport --prune --gitignore --du --si --inodes"
        " --matchdirs --ignore-case --charset= --filelimit= --sort= --timefmt= -o=written",
        _NAMES, irregular=True,
    ),
    "file": P("-bhiIkLNnrs0 -Fe= -f=file --brief --mime --mime-type --mime-encoding --dereference --extension", _NAMES),
    "eza, exa": P("-1aAdDfFghlrRTx -LsI= --all --long --tree --git --git-ignore --level= --sort= --icons=?", _NAMES),
    "tokei": P("-fC -etso= --files --compact --hidden --exclude= --types= --sort= --output=", _NAMES),
    "locate": P("-ibcerAq0 -ln= --regex --ignore-case --basename --count --existing --limit=", _TEXT),
    "fd": P(
        "-HIusigFaLpl01q -detESjco= --hidden --no-* --unrestricted --case-sensitive --ignore-case --glob --regex"
        " --fixed-strings --absolute-path --follow --full-path --list-details --print0 --max-depth= --min-depth="
        " --exact-depth= --type= --extension= --exclude= --size= --color= --changed-within= --changed-before= --owner="
        " --max-results= --prune --quiet --strip-cwd-prefix=? --search-path=name",
        "text name...",
        lists=True,
    ),
    # Contents.
    "cat, tac, rev, zcat, gzcat, bzcat, expand, unexpand, cmp, sum, cksum, tsort, col, colrm": P("*"),
    "md5sum, sha1sum, sha224sum, sha256sum, sha384sum, sha512sum, b2sum, md5": P("*"),
    "shasum": P("* -a="),
    "head": P("* -nc= --lines= --bytes=", lists=True),
    "tail": P("* -ncs= --lines= --bytes= --pid=", lists=True),
    "cut": P("* -bcdf= --delimiter= --fields= --characters= --output-delimiter="),
    "paste": P("* -d= --delimiters="),
    "join": P("* -12ajeotv="),
    "comm": P("* --output-delimiter="),
    "nl": P("* -bdfhilnsvw="),
    "fold, fmt": P("* -w= --width="),
    "pr": P("* -hlwWoND= -sS=?"),
    "column": P("* -scoNRW= --separator= --output-separator="),
    "od": P("* -AjNt="),
    "hexdump, hd": P("* -ens= -f=file"),
    "strings": P("-afow# -nte= --all --bytes= --radix= --encoding= --print-file-name"),
    "look": P("*", _PATTERN),
    "xxd": P("-abCeEipru -cglos=", "file written", ordered=True, irregular=True),
    "base64, base32": P("-dDi -w= --decode --wrap= --ignore-garbage", "file"),
    "diff": P(
        "-abBcdeEiNnpqrstTuwyZ# -CUWIxFL= -X=file --brief --recursive --new-file --text --side-by-side --unified=?"
        " --context=? --color=? --width= --exclude= --label= --ignore-case --ignore-all-space --ignore-space-change"
        " --ignore-blank-lines --ignore-trailing-space --ignore-matching-lines= --strip-trailing-cr --minimal --no-*"
        " --suppress-common-lines --report-identical-files --show-c-function --left-column --expand-tabs --normal"
        " --speed-large-files --old-line-format= --new-line-format= --unchanged-line-format= --line-format="
        " --changed-group-format= --unchanged-group-format= --from-file=file --to-file=file --unidirectional-new-file"
    ),
    "sdiff": P("-abBdEHilstWZ -wI= -o=written --output=written --width= --suppress-common-lines --left-column"),
    "diff3": P("-3aAeEimTxX -L= --merge --text --show-all --label="),
    "sort": P(
        "-bcCdfghiMmnRrsuVz -ktS= -o=written --output=written --key= --field-separator= --reverse --unique --stable"
        " --numeric-sort --human-numeric-sort --version-sort --general-numeric-sort --month-sort --random-sort --merge"
        " --ignore-case --ignore-leading-blanks --dictionary-order --zero-terminated --check=? --buffer-size= --sort="
        " --parallel= --debug",
        lists=True,
    ),
    "uniq": P(
        "-cdDiuz -fsw= --count --repeated --all-repeated=? --unique --ignore-case --zero-terminated --skip-fields="
        " --skip-chars= --check-chars= --group=?",
        "file written", lists=True, ordered=True,
    ),
    "shuf": P("-erz -ni= -o=written --output=written --head-count= --input-range= --echo --repeat", when={"-e": _TEXT}),
    "iconv": P("-cls -ft= -o=written --output=written --from-code= --to-code= --list --silent"),
    "tee": P("-aip --append --ignore-interrupts", "written...", lists=True, ordered=True),
    "less, more": P("-NSRrFXiMmnsE", refuses="+*"),
    "bat, batcat": P("-pnAP -lrH= --plain --number --show-all --language= --line-range= --style= --color= --no-pager"),
    "grep, egrep, fgrep": P(_GREP, _PATTERN, when={"-e -f --regexp --file": "file..."}, lists=True),
    "zgrep, zegrep, zfgrep, bzgrep, xzgrep": P("-EFGPchHilLnoqsvwxa -eABCm=", _PATTERN, when={"-e": "file..."}),
    "rg": P(
        "-abcFhHiIlLnNopPqsSuUvVwxz0. -ABCdeEgjmMrtT= -f=file --no-* --after-context= --before-context= --context="
        " --regexp= --file=file --glob= --iglob= --type= --type-not= --type-add= --type-list --replace= --max-count="
        " --max-depth= --max-columns= --max-columns-preview --max-filesize= --threads= --color= --colors= --sort="
        " --sortr= --encoding= --engine= --ignore-file=file --files --files-with-matches --files-without-match --count"
        " --count-matches --fixed-strings --ignore-case --smart-case --case-sensitive --word-regexp --line-regexp"
        " --invert-match --line-number --with-filename --only-matching --hidden --follow --multiline --pcre2 --json"
        " --multiline-dotall --heading --column --vimgrep --pretty --quiet --stats --text --binary --trim --null --crlf"
        " --passthru --unrestricted --byte-offset --search-zip --line-buffered --one-file-system --null-data --help"
        " --glob-case-insensitive --context-separator= --field-match-separator= --include-zero --sort-files",
        _PATTERN,
        when={"--files": _NAMES, "-e -f --regexp --file": "file..."},
        lists=True,
    ),
    "ag": P("-acfilLnoQrsSuvw -ABC=? -Ggm= --hidden --ignore= --depth= --count --literal --nocolor", _PATTERN),
    "jq": P(
        "* --arg== --argjson== --indent= --slurpfile=text --rawfile=text -L=name",
        _PATTERN,
        when={"-f --from-file --slurpfile --rawfile": "file...", "--args --jsonargs": _TEXT},
    ),
    "yq": P(
        "-CMNPcejnryY -oIp= --output-format= --input-format= --indent= --prettyPrint --no-colors --no-doc --raw-output"
        " --exit-status --null-input",
        _PATTERN,
        when={"-i --inplace --in-place": "text written..."},
    ),
    "xmllint": P("--format --noout --nonet --html --recover --noblanks --xpath= --output=written"),
    "shellcheck": P("-ax -efsSoi= -C=? --exclude= --format= --shell= --severity= --enable= --external-sources"),
    "bc": P("-lqsw"),
    # Without -I, Python would import a json.py from the current folder.
    "python -I -m json.tool": P("--sort-keys --compact --tab --json-lines --no-ensure-ascii --indent=", "file written"),
    "nm": P("-aACDglnpPrSuU --demangle --dynamic --defined-only --undefined-only --extern-only", refuses="@*"),
    "readelf, size": P("*"),
    "objdump": P("-adDfhprRsStTxCl -jM= --disassemble=? --demangle --syms --headers"),
    # Archives, when they are only listed or printed.
    "gzip, gunzip, bzip2, bunzip2, xz, unxz, zstd, unzstd": P(_ZIPPER, "written..."),
    "xzcat, zstdcat": P("-qf"),
    "zipinfo": P("-12smlvhtTz", "file text..."),
    "unzip": P("-lptvqZ", "file text...", requires="-l -p -t -v -Z", ordered=True, refuses="-*"),
    "tar": P(
        "-tvzjJaxO -f=file -C=name --list --verbose --gzip --bzip2 --xz --zstd --file=file --wildcards --exclude="
        " --extract --to-stdout --numeric-owner --full-time --directory=name",
        _TEXT, requires="-t --list -O --to-stdout", destroys="--remove-files --recursive-unlink",
    ),
    # What is installed, and what is running.
    "pip list, pip freeze, pip show, pip check": P(
        "-vfel --verbose --files --editable --local --user --all --not-required --format= --exclude-editable", _TEXT
    ),
    "npm ls, npm list, npm root, npm prefix, npm explain, npm why": P(
        "-gal --global --all --long --json --parseable --depth= --omit= --prod --production", _TEXT
    ),
    "go version, go env": P("", _TEXT),
    "dpkg": P("-lLsS --list --listfiles --status --search --get-selections", _TEXT,
              requires="-l -L -s -S --list --listfiles --status --search --get-selections"),
    "apt list": P("--installed --upgradable", _TEXT),
    "docker ps, docker images, docker container ls, docker image ls, docker volume ls, docker network ls": P(
        _DOCKER_LIST, _TEXT
    ),
    "docker compose ps, docker compose ls, docker compose version": P("-aq --all --quiet --services --format=", _TEXT),
    "docker compose logs": P("-ft -n= --follow --timestamps --tail= --since= --until= --no-color", _TEXT),
    "nvidia-smi": P("-Lq --list-gpus --query --query-gpu= --query-compute-apps= --format=", _NONE),
    "docker inspect, docker version, docker info": P("-f= --format= --type=", _TEXT),
    "docker logs": P("-ft -n= --follow --timestamps --tail= --since= --until=", _TEXT),
}  # fmt: skip

VERSIONED = {
    "--version -V": "python pip uv cargo rustc ruff rg tmux curl psql",
    "--version -v": "node npm ruby perl php deno bun docker",
    "--version -version": "java javac",
    "--version --help": "git gcc g++ cc clang make cmake bash zsh sed awk gawk find tar gzip sort diff jq yq fd wget gh"
    " sqlite3 tsc mypy ldd holdgate xargs env date tree file",
}
"""Programs that do nothing else when one of these flags is their only argument."""
