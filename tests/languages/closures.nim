# Closures and iterators, methods, exceptions by setjmp and by flags, threads, and three garbage collectors.
# needs: nim=nim
# expect: ^tallied$=231
# status: 3
# quick: nim c --hints:off --nimcache:cache --threads:on -o:program --gc:refc -d:release $SOURCE
# build: nim c --hints:off --nimcache:cache --threads:on -o:program {--gc:markAndSweep|--gc:orc -d:danger} $SOURCE
# build: nim cpp --hints:off --nimcache:cache --threads:on -o:program --gc:refc -d:release --opt:size $SOURCE
import std/[algorithm, strutils, tables]

var tally: int

proc tallied(number: int): int {.exportc, codegenDecl: "__attribute__((noipa)) $# $#$#".} =
  atomicInc tally
  if number mod 3 == 0: number div 3 else: number * 7

type
  Node = ref object of RootObj
    left, right, parent: Node
    value: int
  Heavy = ref object of Node

method measure(node: Node): (int, float) {.base.} = (node.value, node.value / 4)
method measure(node: Heavy): (int, float) = (tallied(node.value), 0.5)

proc grow(depth: int, parent: Node = nil): Node =
  result = if depth == 3: Heavy(value: depth) else: Node(value: depth)
  result.parent = parent
  if depth > 0:
    result.left = grow(depth - 1, result)
    result.right = grow(depth - 1, result)

proc walk(root: Node): iterator (): Node =
  result = iterator (): Node =
    var waiting = @[root]
    while waiting.len > 0:
      let node = waiting.pop
      if node != nil:
        yield node
        waiting.add [node.left, node.right]

proc compose(depth: int): proc (x: int): int =
  if depth == 0:
    return proc (x: int): int = x + 1
  let inner = compose(depth - 1)
  result = proc (x: int): int = inner(x * 2) + tallied(depth)

proc descend(depth, seed: int, total: var int): int =
  try:
    result = if depth > 0: descend(depth - 1, seed, total) + 1 else: parseInt(["12", "odd"][seed mod 2])
  finally:
    total += tallied(depth)

var totals: array[3, int]

proc work(index: int) {.thread.} =
  {.cast(gcsafe).}:
    for seed in index * 7 .. index * 7 + 6:
      let tree = grow(6)
      try:
        let found = descend(seed mod 4, seed, totals[index])
        totals[index] += found
      except ValueError as error:
        totals[index] += error.msg.len
        GC_fullCollect()
      discard grow(7)
      let nodes = walk(tree)
      for node in nodes():
        let (whole, part) = node.measure
        totals[index] += whole + int(part * 8)

proc interpret(code: openArray[range[0 .. 3]]): int =
  var next = 0
  while true:
    {.computedGoto.}
    let operation = code[next]
    inc next
    case operation
    of 0: break
    of 1: result += 5
    of 2: result = tallied(result)
    of 3: (if result < 10_000: next = 0)

var threads: array[3, Thread[int]]
for index, thread in threads.mpairs:
  createThread(thread, work, index)
echo compose(5)(3), " ", interpret([range[0 .. 3](1), 2, 1, 3, 0])
var lengths = initOrderedTable[string, float]()
for word in "the quick brown fox jumps".split.sortedByIt(it.len):
  lengths[word.toUpperAscii] = word.len / 3
echo lengths
joinThreads threads
echo totals, "\ntallied ", tally
quit 3
