# meson setup build && rm -rf build/profiles && meson test -C build && eelrs report build/profiles
project('collatz', 'c', meson_version: '>=0.60')

eelrs = find_program('eelrs', native: true)
collatz = executable('collatz', '../collatz.c')

profiled = custom_target(
  input: collatz,
  output: 'collatz.prof',
  depfile: 'collatz.prof.d',
  command: [eelrs, 'rewrite', '--quiet', '--depfile', '@DEPFILE@', '-o', '@OUTPUT@', '@INPUT@'],
  build_by_default: true,
)

# Meson puts its exe_wrapper only before what it linked itself. A cross file can set `emulator` in [properties].
test('profile', find_program('env', native: true),
  args: [meson.get_external_property('emulator', []), profiled.full_path()],
  env: {'EELRS_PROFILE': meson.current_build_dir() / 'profiles'},
  depends: profiled,
)
