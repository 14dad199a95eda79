#compdef gradwire

# Rows of CONTEXT|WORD|CHOICES|DESCRIPTION.
local -a table=("${(@f)$(cat <<'WORDS'
@WORDS@
WORDS
)}")
local -a cells offers
local scope row flag=$words[CURRENT-1] i

for ((i = 2; i < CURRENT; i++)); do
    if [[ $words[i] == -- && $scope == run ]]; then
        shift $i words
        ((CURRENT -= i))
        _normal
        return
    fi
    row=${scope:+$scope }$words[i]
    ((${table[(I)${(b)row}\|*]})) && scope=$row
done
compset -P 1 '--*=' && flag=${IPREFIX%=}

for row in $table; do
    cells=("${(@s:|:)row}")
    [[ $cells[1] == "$scope" ]] || continue
    if [[ $PREFIX == -* || $cells[2] != -* ]]; then
        offers+=("$cells[2]${cells[4]:+:$cells[4]}")
    elif [[ $cells[2] == "$flag" ]]; then
        offers+=(${=cells[3]})
    fi
done
if (($#offers)); then _describe gradwire offers; else _files; fi
