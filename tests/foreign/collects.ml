(* The collector runs many times, and walks deep stacks. *)
let rec build n = if n = 0 then [] else string_of_int n :: build (n - 1)
let () =
  let total = ref 0 in
  for _ = 1 to 200 do
    try total := !total + List.length (build 5000); Gc.minor (); ignore (int_of_string "x") with Failure _ -> incr total
  done;
  print_int !total
