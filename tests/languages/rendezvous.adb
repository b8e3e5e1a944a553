--  Nested subprograms through pointers, exceptions with finalization, dispatching, results of unknown size, and tasks.
--  needs: gnatmake=gnat
--  runtime: libgnat libgnarl
--  expect: ^rendezvous__tallied(\.\d+)?$=172
--  status: 3
--  build: gnatmake -q $SOURCE -o program {-O0|-O2|-O3 -gnatn -fstack-check|-Os -bargs -static}
with Ada.Command_Line;
with Ada.Containers.Indefinite_Ordered_Maps;
with Ada.Exceptions;
with Ada.Finalization;
with Ada.Text_IO; use Ada.Text_IO;

procedure Rendezvous is
   protected Tally is
      procedure Add;
      function Value return Natural;
   private
      Count : Natural := 0;
   end Tally;

   protected body Tally is
      procedure Add is
      begin
         Count := Count + 1;
      end Add;

      function Value return Natural is (Count);
   end Tally;

   function Tallied (Number : Natural) return Natural;
   pragma Machine_Attribute (Tallied, "noipa");

   function Tallied (Number : Natural) return Natural is
   begin
      Tally.Add;
      return (if Number mod 3 = 0 then Number / 3 else Number * 7);
   end Tallied;

   package Shapes is
      type Shape is interface;
      function Name (Self : Shape) return String is abstract;
      procedure Measure (Self : Shape; Width, Height : out Long_Integer; Area : out Long_Float) is abstract;

      type Square is new Ada.Finalization.Controlled and Shape with record
         Side : Natural;
      end record;
      overriding function Name (Self : Square) return String is ("square of" & Self.Side'Image);
      overriding procedure Measure (Self : Square; Width, Height : out Long_Integer; Area : out Long_Float);

      type Guard (Total : access Natural) is new Ada.Finalization.Limited_Controlled with null record;
      overriding procedure Finalize (Self : in out Guard);
   end Shapes;

   package body Shapes is
      overriding procedure Measure (Self : Square; Width, Height : out Long_Integer; Area : out Long_Float) is
      begin
         Width := Long_Integer (Self.Side);
         Height := Long_Integer (Tallied (Self.Side));
         Area := Long_Float (Width * Height) / 4.0;
      end Measure;

      overriding procedure Finalize (Self : in out Guard) is
      begin
         Self.Total.all := Self.Total.all + Tallied (2);
      end Finalize;
   end Shapes;

   procedure Show (Item : Shapes.Shape'Class) is
      Width, Height : Long_Integer;
      Area          : Long_Float;
   begin
      Item.Measure (Width, Height, Area);
      Put_Line (Item.Name & Width'Image & Height'Image & Area'Image);
   end Show;

   --  Each level hands on a function that reads its own frame.
   function Compose (Depth : Natural; Outer : access function (X : Natural) return Natural) return Natural is
      function Inner (X : Natural) return Natural is (Outer (X + Depth) + Tallied (Depth));
   begin
      return (if Depth = 0 then Outer (1) else Compose (Depth - 1, Inner'Access));
   end Compose;

   Trouble : exception;

   function Descend (Depth, Seed : Natural; Total : access Natural) return Natural is
      Cleanup : Shapes.Guard (Total);
      Table   : constant array (0 .. 1) of Natural := (10, 20);
   begin
      if Depth > 0 then
         return Descend (Depth - 1, Seed, Total) + 1;
      elsif Seed mod 4 = 3 then
         raise Trouble with "seed" & Seed'Image;
      end if;
      return Table (Seed mod 4);
   end Descend;

   task type Worker is
      entry Start (First : Natural);
      entry Finish (Result : out Natural);
   end Worker;

   task body Worker is
      From  : Natural;
      Total : aliased Natural := 0;
   begin
      accept Start (First : Natural) do
         From := First;
      end Start;
      for Seed in From .. From + 19 loop
         declare
            Found : Natural;
         begin
            Found := Descend (Seed mod 3, Seed, Total'Access);
            Total := Total + Found;
         exception
            when Constraint_Error => Total := Total + 1_000;
            when Error : Trouble => Total := Total + Ada.Exceptions.Exception_Message (Error)'Length;
         end;
      end loop;
      select
         accept Finish (Result : out Natural) do
            Result := Total;
         end Finish;
      or
         terminate;
      end select;
   end Worker;

   package Maps is new Ada.Containers.Indefinite_Ordered_Maps (String, Natural);
   Workers : array (1 .. 4) of Worker;
   Results : Maps.Map;
   Result  : Natural;

   procedure Print (Place : Maps.Cursor) is
   begin
      Put_Line (Maps.Key (Place) & Maps.Element (Place)'Image);
   end Print;
begin
   for Index in Workers'Range loop
      Workers (Index).Start (Index * 25);
      Show (Shapes.Square'(Ada.Finalization.Controlled with Side => Index));
   end loop;
   Results.Insert ("composed", Compose (6, Tallied'Access));
   for Index in Workers'Range loop
      Workers (Index).Finish (Result);
      Results.Insert ("worker" & Index'Image, Result);
   end loop;
   Results.Iterate (Print'Access);
   Put_Line ("tallied" & Tally.Value'Image);
   Ada.Command_Line.Set_Exit_Status (3);
end Rendezvous;
