# A coding agent's own shell, bash or zsh, sources this in place of a command that is to be rehearsed:
#
#     . wrapper.sh PYTHON CODE
#
# It hands `_wrapper.py` what a child does not inherit, and then ends where and as the command did.
# A backslash keeps the user's aliases away, and `builtin` their functions.

holdgate_state() {
    if [[ -n ${ZSH_VERSION-} ]]; then
        \builtin print '# zsh'
        for holdgate_name in $(\builtin setopt); do \builtin print "setopt $holdgate_name"; done
        \builtin eval 'for holdgate_name in ${(k)parameters[(R)scalar]}; do \builtin typeset -p $holdgate_name; done'
        \builtin typeset -f
        \builtin alias -L
    else
        \builtin echo '# bash'
        \builtin shopt -p
        \builtin shopt -po noclobber noglob nounset pipefail
        for holdgate_name in $(\builtin compgen -v); do
            case $holdgate_name in BASH* | EPOCH* | FUNCNAME | LINENO | SECONDS | _) \builtin continue ;; esac
            [[ -n ${!holdgate_name+set} && -z ${!holdgate_name@a} ]] && \builtin declare -p "$holdgate_name"
        done
        \builtin declare -f
        \builtin alias -p
    fi
}

# With -EP, neither PYTHONPATH nor the project's files can stand in for holdgate's modules.
holdgate_status=0
{
    holdgate_folder=$(
        { holdgate_state || :; } 2>/dev/null | "$1" -EP -m holdgate hook --run "$2" 3>&1 >&4 4>&-
    ) || holdgate_status=$?
} 4>&1
[[ -z $holdgate_folder ]] || \builtin cd -- "$holdgate_folder"
\builtin return "$holdgate_status"
