(** The same model on IEEE 754 doubles: one theorem, and the vectors that the Rust must match. *)

From Coq Require Import ZArith List.
From Flocq Require Import IEEE754.BinarySingleNaN IEEE754.Binary IEEE754.Bits.
Require Import Model.
Import ListNotations.
Open Scope Z_scope.

Definition of_Z (n : Z) : binary64 := binary_normalize 53 1024 eq_refl eq_refl mode_NE n 0 false.
Definition ratio (a b : Z) := b64_div mode_NE (of_Z a) (of_Z b).

Definition double : arithmetic binary64 := {|
  add := b64_plus mode_NE; sub := b64_minus mode_NE; mul := b64_mult mode_NE; div := b64_div mode_NE;
  less a b := match b64_compare a b with Some Lt => true | _ => false end;
  at_most a b := match b64_compare a b with Some Lt | Some Eq => true | _ => false end;
  ceil := Bnearbyint 53 1024 eq_refl unop_nan_pl64 mode_UP;
  zero := of_Z 0; one := of_Z 1; two := of_Z 2; slack := ratio 1 1000000000
|}.

Lemma lesser_never_above a b : less _ double a (lesser double a b) = false.
Proof.
  unfold lesser. cbn [less double]. unfold b64_compare.
  pose proof (Bcompare_swap 53 1024 a a) as same. pose proof (Bcompare_swap 53 1024 b a) as swapped.
  destruct (Bcompare 53 1024 b a) as [[] |]; try (now rewrite swapped); now destruct (Bcompare 53 1024 a a) as [[] |].
Qed.

(** For all doubles, infinities and NaN among them. *)
Theorem level_never_exceeds_burst_in_doubles b q cost now :
  less _ double (burst q) (level double b q now) = false /\
  less _ double (burst q) (stored (charge double b q cost now)) = false.
Proof. split; apply lesser_never_above. Qed.

Print Assumptions level_never_exceeds_burst_in_doubles.

(** A number below [bound], the same every time for a seed and a purpose. *)
Definition draw (seed purpose bound : Z) := (seed * 31 + purpose + 12345) ^ 5 mod 2147483647 mod bound.

(** Each step is: rate, burst, share, time, cost, need; level before, wait, admitted; the bucket after. *)
Fixpoint steps (count : nat) (seed clock size : Z) q b : list (list Z) :=
  match count with
  | O => []
  | S count =>
    let clock := clock + draw seed 1 1200 - 300 in
    let share := if draw seed 2 3 =? 0 then ratio (1 + draw seed 3 63) 64 else of_Z 1 in
    let here := leaking double q share in
    let cost := if draw seed 4 2 =? 0 then of_Z 1 else ratio (size * (draw seed 5 900 - 100)) 1000 in
    let r := {| time := of_Z clock; cost := cost; need := lesser double cost (burst here); share := share |} in
    let next := after double b q r in
    map bits_of_b64 [
      rate q; burst q; share; time r; cost; need r;
      level double b here (time r); wait double b here (need r) (time r); of_Z (Z.b2z (admits double b q r));
      stored next; stamp next
    ] :: steps count (seed + 1) clock size q next
  end.

(** Forty requests to a full bucket of [size], refilled by [count] in [millis]. *)
Definition run '(count, millis, size) :=
  let start := 1800000000000 in
  steps 40 (count + millis + size) start size {| rate := ratio count millis; burst := of_Z size |} {| stored := of_Z size; stamp := of_Z start |}.

Definition vectors := flat_map run [
  (2, 1000, 10); (1, 1000, 1); (5, 60000, 5); (1, 86400000, 3); (100, 1000, 200);
  (1, 3000, 2); (7, 13, 9000); (1000000, 1000, 20000000); (1000000000, 7000, 900000000000); (3, 10000, 4)
].

Set Printing Depth 100000.
Redirect "vectors" Eval vm_compute in vectors.
