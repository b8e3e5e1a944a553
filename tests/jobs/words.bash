#!/usr/bin/env bash
# Counts and classifies the words of the first lines of standard input, with builtins alone.
declare -A seen
declare -i short=0 long=0 sum=0

gcd() {
    if (($2 == 0)); then divisor=$1; else gcd "$2" $(($1 % $2)); fi
}

for ((line = 0; line < 600; line++)); do
    read -r number rest || break
    gcd "$number" 5040
    sum+=$divisor
    for word in $rest; do
        seen[$word]=$((${seen[$word]:-0} + 1))
        case $word in
        ?? | ???) short+=1 ;;
        *) [[ $word =~ ^[a-m] ]] && long+=${#word} ;;
        esac
    done
    ((line % 50)) || printf '%05d %s\n' "$number" "${rest//[aeiou]/_}"
done
echo "${#seen[@]} $short $long $sum"
