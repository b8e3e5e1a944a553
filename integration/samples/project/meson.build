project('collatz', 'c')

collatz = shared_library('collatz', 'collatz.c')
foreach name : ['parity', 'sequence']
  test(name, executable(name, 'tests' / name + '.c', link_with: collatz))
endforeach
