! A small wall-modelled LES of a channel, which takes its closure from `ncl export --out closure.c`.
!
! The grid is staggered and even, z is normal to the walls, and each rank has a slab of rows. Time
! steps are Wray's. The pressure is solved on every rank by dense transforms, which is short and slow.
!
!     mpirun -n 2 ./channel NX NY NZ LX LY LZ VISCOSITY FORCE DT STEPS START END
!
! START and END are raw files of doubles, u(nx, ny, nz, 3), on the upper faces of the cells.
program channel
  use mpi_f08
  use closure
  implicit none

  integer, parameter :: dp = kind(1d0), h = closure_halo
  integer, parameter :: unit(3, 3) = reshape([1, 0, 0, 0, 1, 0, 0, 0, 1], [3, 3])
  real(dp), parameter :: pi = acos(-1d0)
  integer :: n(3), nx, ny, nz, rank, ranks, steps, step, k
  real(dp) :: lengths(3), side(3), viscosity, driving_force, dt
  real(dp), allocatable, dimension(:,:,:,:) :: u, base, force, work, whole, on_walls
  real(dp), allocatable :: stress(:,:,:,:,:)
  type(closure_block) :: block

  call MPI_Init()
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  if (command_argument_count() /= 12) error stop "The head of channel.f90 lists the 12 arguments."
  n = nint([(number(k), k = 1, 3)])
  lengths = [(number(k), k = 4, 6)]
  viscosity = number(7); driving_force = number(8); dt = number(9); steps = nint(number(10))
  nx = n(1); ny = n(2); nz = n(3) / ranks; side = lengths / n
  if (nz * ranks /= n(3) .or. min(nx, ny, nz) < h) error stop "The slabs must be equal, and fill a halo."
  allocate(u(1-h:nx+h, 1-h:ny+h, 1-h:nz+h, 3), source=0d0)
  allocate(base, force, source=u)
  allocate(whole(nx, ny, n(3), 3), on_walls(nx, ny, 3, 0:1), source=0d0)

  ! All that the closure must know of the grid, and the arrays that it writes.
  block%spacing = side
  block%viscosity = viscosity
  block%wall_axis = 3
  block%has_wall_model = .true.
  block%first_row = rank * nz
  block%faces = [(k * side(3), k = 0, n(3))]
  allocate(stress(1-h:nx+h, 1-h:ny+h, 1-h:nz+h, 3, 3), work(1-h:nx+h, 1-h:ny+h, 1-h:nz+h, closure_work))

  call read_start()
  do step = 1, steps
    call find_force()
    base = u + dt / 4 * force
    u = u + dt * 8 / 15 * force
    call project()
    call find_force()
    u = base + dt * 5 / 12 * force
    call project()
    call find_force()
    u = base + dt * 3 / 4 * force
    call project()
  end do
  call write_end()
  call MPI_Finalize()

contains

  ! This is all of the coupling.
  subroutine add_closure()
    real(dp) :: sizes
    if (rank == 0) &
      call closure_wall_stress(block, 0, u(:,:,:,1), u(:,:,:,2), u(:,:,:,3), on_walls(:,:,:,0))
    if (rank == ranks - 1) &
      call closure_wall_stress(block, 1, u(:,:,:,1), u(:,:,:,2), u(:,:,:,3), on_walls(:,:,:,1))
    force(1:nx, 1:ny, 1, :) = force(1:nx, 1:ny, 1, :) - on_walls(:,:,:,0) / side(3)
    force(1:nx, 1:ny, nz, :) = force(1:nx, 1:ny, nz, :) - on_walls(:,:,:,1) / side(3)
    ! Only Smagorinsky's closure reads the friction velocity.
    sizes = sum(norm2(on_walls, 3))
    call MPI_Allreduce(MPI_IN_PLACE, sizes, 1, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
    block%friction_velocity = sqrt(sizes / (2 * nx * ny))
    call closure_stress(block, u(:,:,:,1), u(:,:,:,2), u(:,:,:,3), work, stress)
    call closure_add_force(block, stress, force(:,:,:,1), force(:,:,:,2), force(:,:,:,3))
  end subroutine

  ! Component a in the slab's own cells, moved by an offset.
  function at(a, offset)
    integer, intent(in) :: a, offset(3)
    real(dp) :: at(nx, ny, nz)
    at = u(1+offset(1):nx+offset(1), 1+offset(2):ny+offset(2), 1+offset(3):nz+offset(3), a)
  end function

  ! The flux of component a along axis b, half a cell above that offset.
  function flux(a, b, offset)
    integer, intent(in) :: a, b, offset(3)
    real(dp) :: flux(nx, ny, nz)
    flux = (at(a, offset) + at(a, offset + unit(:, b))) * (at(b, offset) + at(b, offset + unit(:, a))) / 4 &
      - viscosity * (at(a, offset + unit(:, b)) - at(a, offset)) / side(b)
  end function

  subroutine find_force()
    integer :: a, b
    force = 0
    force(:,:,:,1) = driving_force
    do a = 1, 3
      do b = 1, 3
        force(1:nx, 1:ny, 1:nz, a) = force(1:nx, 1:ny, 1:nz, a) &
          - (flux(a, b, [0, 0, 0]) - flux(a, b, -unit(:, b))) / side(b)
      end do
    end do
    call add_closure()
  end subroutine

  ! The halo is periodic along x and y, and comes from the neighbours along z. The walls get no
  ! viscous stress, since the wall model gives all of it.
  subroutine fill_halo()
    integer :: a, below, above, count
    u(1-h:0, :, :, :) = u(nx-h+1:nx, :, :, :)
    u(nx+1:, :, :, :) = u(1:h, :, :, :)
    u(:, 1-h:0, :, :) = u(:, ny-h+1:ny, :, :)
    u(:, ny+1:, :, :) = u(:, 1:h, :, :)
    if (rank == 0) u(:, :, 0, 1:2) = u(:, :, 1, 1:2)
    if (rank == 0) u(:, :, 0, 3) = 0
    if (rank == ranks - 1) u(:, :, nz+1, 1:2) = u(:, :, nz, 1:2)
    if (rank == ranks - 1) u(:, :, nz:, 3) = 0
    below = merge(rank - 1, MPI_PROC_NULL, rank > 0)
    above = merge(rank + 1, MPI_PROC_NULL, rank < ranks - 1)
    count = size(u(:, :, 1:h, 1))
    do a = 1, 3
      call MPI_Sendrecv(u(:, :, 1:h, a), count, MPI_DOUBLE_PRECISION, below, 0, &
        u(:, :, nz+1:, a), count, MPI_DOUBLE_PRECISION, above, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
      call MPI_Sendrecv(u(:, :, nz-h+1:nz, a), count, MPI_DOUBLE_PRECISION, above, 1, &
        u(:, :, 1-h:0, a), count, MPI_DOUBLE_PRECISION, below, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE)
    end do
  end subroutine

  subroutine gather(own, gathered)
    real(dp), intent(in) :: own(nx, ny, nz)
    real(dp), intent(out) :: gathered(nx, ny, n(3))
    call MPI_Allgather(own, size(own), MPI_DOUBLE_PRECISION, gathered, size(own), MPI_DOUBLE_PRECISION, &
      MPI_COMM_WORLD)
  end subroutine

  ! The orthonormal eigenvectors of the second difference along an axis, and minus its eigenvalues.
  subroutine find_modes(axis, vectors, values)
    integer, intent(in) :: axis
    real(dp), allocatable, intent(out) :: vectors(:,:), values(:)
    real(dp) :: angle, places(n(axis))
    integer :: m
    allocate(vectors(n(axis), n(axis)), values(n(axis)))
    places = [(m - 0.5d0, m = 1, n(axis))]
    do m = 1, n(axis)
      angle = merge(1, 2, axis == 3) * pi * (m - 1) / n(axis)
      vectors(:, m) = cos(angle * places)
      if (axis /= 3) vectors(:, m) = vectors(:, m) + sin(angle * places)
      vectors(:, m) = vectors(:, m) / norm2(vectors(:, m))
      values(m) = (2 * sin(angle / 2) / side(axis))**2
    end do
  end subroutine

  subroutine transform(p, x, y, z)
    real(dp), intent(inout) :: p(nx, ny, n(3))
    real(dp), intent(in) :: x(:,:), y(:,:), z(:,:)
    integer :: row
    do row = 1, n(3)
      p(:, :, row) = matmul(transpose(x), matmul(p(:, :, row), y))
    end do
    p = reshape(matmul(reshape(p, [nx * ny, n(3)]), z), n)
  end subroutine

  subroutine project()
    real(dp), allocatable :: x(:,:), y(:,:), z(:,:), of_x(:), of_y(:), of_z(:)
    real(dp) :: divergence(nx, ny, nz), p(nx, ny, n(3)), slope(nx, ny, n(3))
    integer :: a, i, j, row
    call fill_halo()
    divergence = 0
    do a = 1, 3
      divergence = divergence + (at(a, [0, 0, 0]) - at(a, -unit(:, a))) / side(a)
    end do
    call gather(divergence, p)
    call find_modes(1, x, of_x)
    call find_modes(2, y, of_y)
    call find_modes(3, z, of_z)
    call transform(p, x, y, z)
    p(1, 1, 1) = 0
    do concurrent (i = 1:nx, j = 1:ny, row = 1:n(3), i + j + row > 3)
      p(i, j, row) = -p(i, j, row) / (of_x(i) + of_y(j) + of_z(row))
    end do
    call transform(p, transpose(x), transpose(y), transpose(z))
    do a = 1, 3
      slope = (cshift(p, 1, a) - p) / side(a)
      u(1:nx, 1:ny, 1:nz, a) = u(1:nx, 1:ny, 1:nz, a) - slope(:, :, rank*nz+1:rank*nz+nz)
    end do
    call fill_halo()
  end subroutine

  function argument(place)
    integer, intent(in) :: place
    character(4096) :: argument
    call get_command_argument(place, argument)
  end function

  real(dp) function number(place)
    integer, intent(in) :: place
    character(4096) :: text
    text = argument(place)
    read (text, *) number
  end function

  subroutine read_start()
    integer :: file
    open (newunit=file, file=argument(11), access="stream", status="old", action="read")
    read (file) whole
    close (file)
    u(1:nx, 1:ny, 1:nz, :) = whole(:, :, rank*nz+1:rank*nz+nz, :)
    call project()
  end subroutine

  subroutine write_end()
    integer :: a, file
    do a = 1, 3
      call gather(at(a, [0, 0, 0]), whole(:, :, :, a))
    end do
    if (rank /= 0) return
    open (newunit=file, file=argument(12), access="stream", status="replace", action="write")
    write (file) whole
    close (file)
  end subroutine

end program
