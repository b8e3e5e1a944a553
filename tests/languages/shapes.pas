// Nested routines through pointers, exceptions by longjmp and from a fault, interfaces, managed strings and threads.
// Without threads, Free Pascal links no C library.
// needs: fpc=fp-compiler
// expect: _TALLIED\$=208
// status: 3
// quick: fpc -v0 -Xs- -oprogram -O2 $SOURCE
// build: fpc -v0 -Xs- -oprogram {-O-|-O4 -dTHREADS|-O2 -Cg -dTHREADS} $SOURCE
program Shapes;
{$mode objfpc}{$H+}{$modeswitch nestedprocvars}
uses {$ifdef THREADS}cthreads,{$endif} SysUtils, Math;

type
  TMixed = record
    Whole: Int64;
    Part: Double;
  end;

  IShape = interface
    function Name: string;
    function Measure(Seed: Int64): TMixed;
  end;

  TSquare = class(TInterfacedObject, IShape)
    function Name: string; virtual;
    function Measure(Seed: Int64): TMixed;
  end;

  TTile = class(TSquare)
    function Name: string; override;
  end;

  TStep = function(X: Int64): Int64 is nested;

var
  Tally: LongInt;
  Totals: array[0..3] of Int64;

function Tallied(Number: Int64): Int64;
begin
  InterlockedIncrement(Tally);
  if Number mod 3 = 0 then Result := Number div 3 else Result := Number * 7;
end;

function TSquare.Name: string;
begin
  Result := 'square';
end;

function TSquare.Measure(Seed: Int64): TMixed;
begin
  Result.Whole := Tallied(Seed);
  Result.Part := Power(Seed + 0.5, 1.5);
end;

function TTile.Name: string;
begin
  Result := UpperCase(inherited Name) + ' tile';
end;

function Compose(Depth: Int64; Outer: TStep): Int64;
  function Inner(X: Int64): Int64;
  begin
    Result := Outer(X * 2) + Tallied(Depth);
  end;
begin
  if Depth = 0 then Result := Outer(1) else Result := Compose(Depth - 1, @Inner) + 1;
end;

function Descend(Depth, Seed: Int64; var Total: Int64): Int64;
begin
  try
    if Depth > 0 then Exit(Descend(Depth - 1, Seed, Total) + 1);
    case Seed mod 7 of
      0: Result := StrToInt('odd');
      1: Result := 100 div (Seed mod 7 - 1);
      2: raise ERangeError.CreateFmt('seed %d', [Seed]);
      3: Result := Length(FloatToStr(Seed / 8));
      4: Result := Seed * Seed;
      5: Result := Pos('5', IntToStr(Seed));
    else
      Result := 1;
    end;
  finally
    Inc(Total, Tallied(Depth));
  end;
end;

function Work(Index: Pointer): PtrInt;
var
  Seed, Found, Total: Int64;
begin
  Total := 0;
  for Seed := PtrUInt(Index) * 20 to PtrUInt(Index) * 20 + 19 do
    try
      Found := Descend(Seed mod 4, Seed, Total);
      Inc(Total, Found);
    except
      on EDivByZero do Inc(Total, 100000);
      on Error: Exception do Inc(Total, Length(Error.Message));
    end;
  Totals[PtrUInt(Index)] := Total;
  Result := 0;
end;

procedure Show(Shape: IShape);
begin
  with Shape.Measure(Length(Shape.Name)) do WriteLn(Format('%s %d %.4f', [Shape.Name, Whole, Part]));
end;

var
  Index: PtrUInt;
  {$ifdef THREADS}Threads: array[0..3] of TThreadID;{$endif}
begin
  Show(TSquare.Create);
  Show(TTile.Create);
  WriteLn(Compose(5, @Tallied));
  {$ifdef THREADS}
  for Index := 0 to 3 do Threads[Index] := BeginThread(@Work, Pointer(Index));
  for Index := 0 to 3 do WaitForThreadTerminate(Threads[Index], 0);
  {$else}
  for Index := 0 to 3 do Work(Pointer(Index));
  {$endif}
  for Index := 0 to 3 do WriteLn(Totals[Index]);
  WriteLn('tallied ', Tally);
  Halt(3);
end.
