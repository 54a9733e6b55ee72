! Truth: the main program calls mesh::refine 250 times, and prints 250.
module mesh
  implicit none
contains
  subroutine refine(cells)
    integer, volatile, intent(inout) :: cells
    cells = cells + 1
  end subroutine refine
end module mesh

program solver
  use mesh, only: refine
  implicit none
  integer :: cells, step
  cells = 0
  do step = 1, 250
    call refine(cells)
  end do
  print '(i0)', cells
end program solver
