! OpenMP loops and tasks, internal procedures as arguments, type-bound calls, complex and quadruple results, a routine
! with two entries, and formatted output.
! needs: gfortran=gfortran
! runtime: libgfortran libgomp libquadmath
! expect: ^tallied$=813
! status: 3
! quick: gfortran -fopenmp $SOURCE -o program -O2 -fno-inline
! build: gfortran -fopenmp $SOURCE -o program -fno-inline {-O0 -fcheck=all|-O3 -march=native|-Os -static-libgfortran}
module things
  implicit none
  integer :: tally = 0

  type, abstract :: curve
  contains
    procedure(point_of), deferred :: point
  end type

  abstract interface
    complex(8) function point_of(self, t)
      import curve
      class(curve), intent(in) :: self
      real(8), intent(in) :: t
    end function

    real(16) function integrand(x)
      real(16), value :: x
    end function
  end interface

  type, extends(curve) :: spiral
    real(8) :: pitch
  contains
    procedure :: point => point_of_spiral
  end type

contains
  integer function tallied(number) bind(c)
    integer, value :: number
    !$omp atomic
    tally = tally + 1
    tallied = merge(number / 3, number * 7, mod(number, 3) == 0)
  end function

  complex(8) function point_of_spiral(self, t)
    class(spiral), intent(in) :: self
    real(8), intent(in) :: t
    point_of_spiral = exp(cmplx(self%pitch * t, t, 8)) * tallied(int(t))
  end function

  real(16) function integral(f, steps)
    procedure(integrand) :: f
    integer, intent(in) :: steps
    integer :: step
    integral = 0
    do step = 1, steps
      integral = integral + f((step - 0.5_16) / steps) / steps
    end do
  end function

  recursive integer function fibonacci(n) result(total)
    integer, value :: n
    integer :: left, right
    if (n < 2) then
      total = tallied(n) / 7
      return
    end if
    !$omp task shared(left)
    left = fibonacci(n - 1)
    !$omp end task
    right = fibonacci(n - 2)
    !$omp taskwait
    total = left + right
  end function
end module

subroutine double_then_bump(number, *)
  integer :: number
  number = number * 2
  entry bump(number, *)
  number = number + 1
  if (number > 100) return 1
end subroutine

program arrays
  use things
  implicit none
  class(curve), allocatable :: path
  real(8) :: matrix(24, 24)
  real(16) :: power
  integer :: row, total
  character(40) :: text

  path = spiral(0.1d0)
  print '(2f14.6)', (path%point(row * 1.5d0), row = 1, 4)
  power = 2.5
  print '(f34.30)', integral(powered, 50)

  total = 0
  !$omp parallel do num_threads(4) schedule(dynamic, 3) reduction(+:total)
  do row = 1, size(matrix)
    matrix(mod(row - 1, 24) + 1, (row - 1) / 24 + 1) = mod(tallied(row), 11)
    total = total + row
  end do
  print *, total, sum(matmul(matrix, transpose(cshift(matrix, 3)))), maxloc(matrix), size(pack(matrix, matrix > 5))

  !$omp parallel num_threads(3)
  !$omp single
  total = fibonacci(12)
  !$omp end single
  !$omp end parallel
  write (text, '(i0, 1x, es12.4)') total, power
  read (text, *) row, matrix(1, 1)
  print *, trim(text), row, matrix(1, 1)

  total = 1
  do
    call double_then_bump(total, *10)
    call bump(total, *10)
  end do
10 print '(i0, /, a, i0)', total, 'tallied ', tally
  stop 3

contains
  real(16) function powered(x)
    real(16), value :: x
    powered = x**power
  end function
end program
