# Groups digits, marks doubled words, and swaps pairs of lines.
:group
s/^([0-9]+)([0-9]{3})/\1,\2/
t group
/ the /d
s/ ([a-z]+) \1 / <\1> /g
s/ e([a-z])/ E\u\1/g
y/tao/TAO/
1~2{h;d}
G
